#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/schedule.h"
#include "graph/memory/memory_plan.h"
#include "server/engine/device/device.h"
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
    // Absent from a plan that is only to be looked at.
    std::optional<Kernel> kernel;
    std::shared_ptr<const Allocation> packed;
  };

  // Those whose size depends on data get their memory during the run.
  absl::StatusOr<std::vector<Output>> AllocateOutputs(MemoryBudget& budget) const;

  // Inputs are dense and row-major. A warm run with static outputs allocates nothing.
  absl::Status Run(Device::Turn& turn, std::span<const void* const> inputs,
                   std::span<Output> outputs) const;

  // Runs on zeros, discards the results, and returns each step's seconds. A step may reject zeros.
  absl::StatusOr<std::vector<double>> Rehearse(Device& device) const;

  Schedule schedule;
  MemoryPlan memory;
  std::vector<Call> calls;
  // Some choices are the heuristic's only because there was no time to tune.
  bool provisional = false;
  // Fills memory with NaN before it is written, so that a wrong read shows.
  bool poisoned = false;
};

}  // namespace quern
