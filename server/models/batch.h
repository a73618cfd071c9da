// Runs several requests as one.
#pragma once

#include "server/engine/program/program.h"
#include "server/models/scheduling/scheduler.h"
#include "server/models/state.h"
#include "server/models/statistics.h"

namespace quern {

// A request that has been checked, with its inputs in the graph's order, and then its outcome.
struct Work : Scheduler::Job {
  Program::Inputs inputs;

  absl::StatusOr<std::vector<Output>> outputs;
  // When it had the device.
  absl::Time start;
  RunTimes times;
};

// Joins their inputs along the first axis, and cuts the outputs apart. If that fails they run one
// by one, so that each gets its own outcome. `on_run` hears of every run that succeeds.
void RunBatch(Program& program, State& state, MemoryBudget& memory, std::span<Work* const> batch,
              absl::FunctionRef<void(int64_t samples, const RunTimes&)> on_run);

}  // namespace quern
