#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/memory/memory_plan.h"
#include "server/engine/outline.h"
#include "server/engine/output.h"

namespace quern {

// Room behind the accelerator's arena for the caches of a sequence, in a run that has none.
struct StandIns {
  // By buffer.
  std::map<size_t, int64_t> offsets;
  PerSide<int64_t> arena_bytes;
};

// For whom a plan runs.
struct RunTerms {
  // The run stops if this fails. It is asked first, and then every few milliseconds between
  // kernels.
  Turn::Work proceed = absl::OkStatus;
  Priority priority = Priority::kRequest;
  // A request has a budget of its own, and on the CPU keeps one team through all its stages.
  // Without these the run waits for an arena and a team of its own.
  MemoryBudget* memory = nullptr;
  CpuTurn* turn = nullptr;
  const StandIns* stand_ins = nullptr;
};

// An outline bound to one signature: a flat list of kernel calls. Immutable.
struct Plan {
  struct StepWeights {
    SharedWeights packed;
    // Empty, or one for each input. Set for the constants that are not read where they lie.
    std::vector<SharedWeights> plain;
  };
  // For each step of one form. Plans share it if their algorithms pack alike.
  struct FormWeights {
    std::string recipe;
    std::vector<StepWeights> steps;
  };

  const Schedule& schedule() const { return outline->schedule; }
  size_t step_count() const { return schedule().steps.size(); }
  const Schedule::Step& StepAt(size_t index) const { return schedule().steps[index]; }
  const Schedule::Form& FormAt(size_t index) const { return schedule().FormOf(StepAt(index)); }
  const Call& CallAt(size_t index) const { return *calls[StepAt(index).form]; }
  const StepWeights& WeightsAt(size_t index) const {
    return weights[StepAt(index).form]->steps[outline->places_in_form[index]];
  }

  Device& device(Side side) const {
    return side == Side::kHost ? *static_cast<Device*>(cpu) : *accelerator;
  }
  // The one that it is meant for.
  Device& device() const { return device(accelerator ? Side::kAccelerator : Side::kHost); }

  // Those whose size depends on data get their memory during the run. One that extends an input
  // asks `prefix_of` for it, and may change its address.
  using PrefixOf = absl::FunctionRef<GrowingTensor::Prefix(size_t input)>;
  absl::StatusOr<std::vector<Output>> AllocateOutputs(MemoryBudget& budget,
                                                      PrefixOf prefix_of) const;
  // For when no input is extended, or its data does not matter.
  absl::StatusOr<std::vector<Output>> AllocateOutputs(MemoryBudget& budget) const {
    return AllocateOutputs(budget, [](size_t) { return GrowingTensor::Prefix(); });
  }

  // For the caches of every step, or of one.
  StandIns FindStandIns(std::optional<size_t> step = std::nullopt) const;

  // Inputs are dense, in the order that the signature gives. A warm run with static outputs
  // allocates nothing.
  absl::Status Run(std::span<const void* const> inputs, std::span<Output> outputs,
                   const RunTerms& terms = {}) const;

  // Runs it a step at a time, and gives the time of each. A step that rejects made-up data counts
  // as quick.
  absl::StatusOr<std::vector<double>> TimeSteps(std::span<const void* const> inputs,
                                                std::span<Output> outputs, bool is_made_up,
                                                const RunTerms& terms = {}) const;
  absl::StatusOr<std::vector<double>> TimeStepsOnZeros() const;

  Cpu* cpu;
  // Null if the plan is for the CPU.
  Accelerator* accelerator;
  std::shared_ptr<const Outline> outline;
  std::shared_ptr<const StageSignature> signature;
  Shapes shapes;
  // These two have an entry for each form. A plan that is only to be looked at has no weights.
  std::vector<std::shared_ptr<const Call>> calls;
  std::vector<std::shared_ptr<const FormWeights>> weights;
  MemoryPlan memory;
  // Fills memory with NaN before it is written, so that a wrong read shows.
  bool poisoned = false;
  // Some choices are the heuristic's only because there was no time to tune.
  bool provisional = false;
  // How long a request waited for it, if one did.
  absl::Duration planning_time;
  // What streams know its recordings by.
  std::shared_ptr<const void> identity = std::make_shared<char>();
};

using SharedPlan = std::shared_ptr<const Plan>;

}  // namespace quern
