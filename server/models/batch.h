// Runs several requests as one.
#pragma once

#include "server/models/ports.h"
#include "server/models/scheduling/scheduler.h"
#include "server/models/state.h"
#include "server/models/statistics.h"

namespace quern {

// A request that has been checked, with its inputs in the graph's order, and then its outcome.
struct Work : Scheduler::Job {
  Program::Inputs inputs;
  // From MemoryBudget::ForRequest.
  MemoryBudget* memory = nullptr;

  absl::StatusOr<std::vector<Output>> outputs;
  // When it had the device.
  absl::Time start;
  RunTimes times;
};

struct BatchRunner {
  // Joins their inputs, and cuts the outputs apart. If that fails they run one by one, so that each
  // gets its own outcome. Returns what it took, if they succeeded together.
  std::optional<Effort> Run(std::span<Work* const> batch) const;

  Program& program;
  State& state;
  const Ports& ports;
  Effort expected;
  // It hears of every run that succeeds.
  absl::FunctionRef<void(int64_t samples, const RunTimes&)> on_run;
};

}  // namespace quern
