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

// A graph compiled for one input signature: a flat list of kernel calls. Immutable.
struct Plan {
  // One for each of the schedule's steps.
  struct Call {
    Candidate algorithm;
    // Why that algorithm, and under which constraints.
    std::string reason;
    Constraints constraints;
    Kernel kernel;
    std::shared_ptr<const Allocation> packed;
  };

  // Takes the graph's inputs and outputs, dense and row-major. A warm run allocates nothing. If
  // given, `step_seconds` receives the time of each step.
  absl::Status Run(Device::Turn& turn, std::span<const void* const> inputs,
                   std::span<void* const> outputs, std::span<double> step_seconds = {}) const;

  // Runs on zeros and discards the results.
  absl::Status Rehearse(Device& device, std::span<double> step_seconds = {}) const;

  Schedule schedule;
  MemoryPlan memory;
  std::vector<Call> calls;
  // Some choices are the heuristic's only because there was no time to tune.
  bool provisional = false;
};

}  // namespace quern
