// Weighs the work of steps against the crossings that running them on an accelerator would take.
// The schedule's forms have their sides, and it has no transfers yet.
#pragma once

#include "absl/functional/function_ref.h"
#include "graph/scheduling/schedule.h"

namespace quern {

// Gives the host each connected group of the accelerator's steps that borders on one of the host's,
// and that the host would finish sooner. `may_move` must allow all its steps.
void KeepCheapStepsOnHost(Schedule& schedule, const Shapes& sample,
                          absl::FunctionRef<bool(const Schedule::Step&)> may_move);

// The same question for all the accelerator's steps together.
bool IsCheaperOnHost(const Schedule& schedule, const Shapes& sample);

}  // namespace quern
