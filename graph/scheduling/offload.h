#pragma once

#include <span>

#include "graph/ir/schedule.h"

namespace quern {

// Puts each step on its side. A buffer that both sides use gets a twin, and a transfer goes
// wherever one of the two would be stale. Inputs and outputs stay on the host; they cross first and
// last, so that the accelerator's kernels follow one another without a break.
void Offload(Schedule& schedule, std::span<const Side> sides, const OperatorRegistry& registry);

}  // namespace quern
