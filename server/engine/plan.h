#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/schedule.h"
#include "graph/memory/memory_plan.h"
#include "server/engine/device/accelerator.h"
#include "server/engine/device/cpu.h"
#include "server/engine/tuning/selection.h"

namespace quern {

// A dense, row-major result, counted against the memory limit while it lives.
struct Output {
  absl::Status Allocate(MemoryBudget& memory, std::string_view name);

  TensorType type;
  std::string data;
  Reservation reservation;
};

// A graph compiled for one signature: a flat list of kernel calls. Immutable.
struct Plan {
  // One for each of the schedule's steps.
  struct Call {
    Candidate algorithm;
    // Why that algorithm, and under which constraints.
    std::string reason;
    Constraints constraints;
    // Absent from a transfer, and from a plan that is only to be looked at.
    std::optional<Kernel> kernel;
    std::shared_ptr<const Allocation> packed;
  };

  Device& device(Side side) const {
    return side == Side::kHost ? *static_cast<Device*>(cpu) : *accelerator;
  }
  // The one that it is meant for.
  Device& device() const { return device(accelerator ? Side::kAccelerator : Side::kHost); }

  // Those whose size depends on data get their memory during the run.
  absl::StatusOr<std::vector<Output>> AllocateOutputs() const;

  // Waits for the device, and stops if `proceed` fails: it is asked first, and then every few
  // milliseconds between kernels. Inputs are dense and row-major. A warm run with static outputs
  // allocates nothing.
  absl::Status Run(std::span<const void* const> inputs, std::span<Output> outputs,
                   Turn::Work proceed = absl::OkStatus,
                   Priority priority = Priority::kRequest) const;

  // These two run on zeros, which a step may reject, and discard the results.
  absl::Status WarmUp(Turn::Work proceed) const;
  absl::StatusOr<std::vector<double>> TimeSteps() const;

  Cpu* cpu;
  // Null if the plan is for the CPU.
  Accelerator* accelerator;
  // Fills memory with NaN before it is written, so that a wrong read shows.
  bool poisoned = false;
  // Some choices are the heuristic's only because there was no time to tune.
  bool provisional = false;
  Schedule schedule;
  MemoryPlan memory;
  std::vector<Call> calls;
  // For each buffer. Set for the constants that the accelerator reads as they are.
  std::vector<std::shared_ptr<const Allocation>> uploaded;
  // What streams know its recordings by.
  std::shared_ptr<const void> identity = std::make_shared<char>();
};

}  // namespace quern
