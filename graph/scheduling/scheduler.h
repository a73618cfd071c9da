#pragma once

#include "graph/ir/graph.h"
#include "graph/ir/schedule.h"
#include "graph/scheduling/fusion.h"

namespace quern {

// Fuses a static graph's nodes and gives each tensor a place. Views alias their source, producers
// write straight into concatenations and outputs, and a copy appears only where the device would
// otherwise run a kernel less well. Without `optimize`, each node writes a buffer of its own.
Schedule BuildSchedule(const Graph& graph, const OperatorRegistry& registry,
                       const SupportOracle& support, bool optimize = true);

}  // namespace quern
