#pragma once

#include "graph/ir/graph.h"

namespace quern {

// Turns each Branch node into an If, whose bodies take the nodes that only one side needs.
// Neighbouring Branch nodes with one condition become one If.
void GatherBranches(Graph& graph, const OperatorRegistry& registry);

}  // namespace quern
