#pragma once

#include "graph/scheduling/schedule.h"

namespace quern {

// Makes a schedule run once its forms have been given their sides. A tensor that both sides use has
// a copy on each, and is transferred whenever the copy about to be read is out of date. Inputs and
// outputs keep their sides. They cross first and last, so that the accelerator's kernels follow one
// another without a break.
void Offload(Schedule& schedule, const Shapes& sample, const OperatorRegistry& registry);

}  // namespace quern
