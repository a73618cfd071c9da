#pragma once

#include <vector>

#include "graph/ir/graph.h"

namespace quern {

// For each node's output in a static graph, the order in memory that the node should work in.
// Channels-last spreads from convolutions through operators that take any order, so conversions
// are needed only at the edges of such a region.
std::vector<AxisOrder> ChooseAxisOrders(const Graph& graph, bool wants_channels_last);

// How a node working in `order` would best have one of its inputs.
AxisOrder PreferredInputOrder(const Graph& graph, const Node& node, size_t input,
                              const AxisOrder& order);

}  // namespace quern
