#include "graph/scheduling/channels_last.h"

#include <algorithm>

namespace quern {
namespace {

bool LiesChannelsLast(const Layout& layout) {
  const int64_t rank = std::ssize(layout.shape());
  return rank > 2 && layout.strides()[1] == 1 && !layout.IsDense(RowMajor(rank));
}

}  // namespace

std::vector<AxisOrder> ChooseAxisOrders(const Graph& graph, bool wants_channels_last) {
  std::vector<AxisOrder> orders(graph.values.size());
  std::vector<std::optional<Layout>> layouts(graph.values.size());
  for (const Node& node : graph.nodes) {
    const TensorType& type = graph.values[node.output()].type;
    const auto is_channels_last = [&](ValueId input) {
      return layouts[input] && graph.values[input].type.rank() == type.rank() &&
             LiesChannelsLast(*layouts[input]);
    };
    // A fifth axis of 8-bit lanes, as in NCHW4, already has channels innermost.
    const bool blocked = type.rank() == 5 && ElementBytes(type.data_type) == 1;
    const bool channels_last = (node.op->preferred_order == PreferredOrder::kChannelsLast &&
                                wants_channels_last && !blocked) ||
                               (node.op->preferred_order == PreferredOrder::kShared &&
                                std::ranges::any_of(node.inputs, is_channels_last));
    for (ValueId output : node.outputs) {
      const int64_t rank = graph.values[output].type.rank();
      orders[output] = channels_last ? ChannelsLast(rank) : RowMajor(rank);
    }
    if (node.op->view == nullptr) {
      layouts[node.output()] = Layout::Dense(type.shape, orders[node.output()]);
    } else {
      const ValueId source = node.inputs[0];
      layouts[node.output()] =
          node.op->view({node.attributes, graph.InputsOf(node), type},
                        layouts[source].value_or(Layout::Dense(graph.values[source].type.shape)));
    }
  }
  return orders;
}

AxisOrder PreferredInputOrder(const Graph& graph, const Node& node, size_t input,
                              const AxisOrder& order) {
  const int64_t rank = graph.values[node.inputs[input]].type.rank();
  const PreferredOrder preferred = node.op->preferred_order;
  // After a convolution's filter may come a residual.
  const bool is_image = preferred == PreferredOrder::kChannelsLast && input > 1;
  if (preferred == PreferredOrder::kRowMajor ||
      (input > 0 && !node.op->is_elementwise && !is_image)) {
    return RowMajor(rank);
  }
  // A broadcast input has only the trailing axes.
  const int64_t missing = std::ssize(order) - rank;
  if (missing < 0) return RowMajor(rank);
  AxisOrder own;
  for (int64_t axis : order) {
    if (axis >= missing) own.push_back(axis - missing);
  }
  return own;
}

}  // namespace quern
