#pragma once

#include "graph/scheduling/fusion.h"
#include "graph/scheduling/schedule.h"

namespace quern {

// Fuses a stage's nodes and gives each tensor a place. Views alias their source, producers write
// straight into concatenations and outputs, and a copy appears only where the device would
// otherwise run a kernel less well, or where it saves more than it takes. Without `optimize`, each
// node writes a buffer of its own. The stage's rules learn how each layout was found.
Schedule BuildSchedule(Specialization& stage, const OperatorRegistry& registry,
                       const Oracles& oracles, bool optimize = true);

}  // namespace quern
