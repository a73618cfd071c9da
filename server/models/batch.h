// Runs several requests as one.
#pragma once

#include "server/models/servable/ticket.h"
#include "server/models/state.h"

namespace quern {

struct BatchRunner {
  // Joins their inputs, and cuts the outputs apart. If that fails they run one by one, so that each
  // gets its own outcome. Returns what it took, if they succeeded together.
  std::optional<Effort> Run(std::span<Ticket* const> batch) const;

  Program& program;
  State& state;
  const Ports& ports;
  Effort expected;
  // It hears of every run that succeeds.
  absl::FunctionRef<void(int64_t samples, const RunTimes&)> on_run;
};

}  // namespace quern
