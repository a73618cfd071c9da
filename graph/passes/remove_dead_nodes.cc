#include <algorithm>
#include <functional>
#include <ranges>

#include "graph/passes/passes.h"

namespace quern {

absl::StatusOr<bool> RemoveDeadNodes(Graph& graph, const PassContext& /*context*/) {
  std::vector<bool> needed(graph.values.size());
  const auto must_run = [&](const Node& node) {
    const auto is_awaited = [&](ValueId id) { return needed[id] && !graph.values[id].constant; };
    return std::ranges::any_of(node.outputs, is_awaited) || node.HasSideEffects();
  };
  for (ValueId output : graph.outputs) needed[output] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (!must_run(node)) continue;
    for (ValueId input : node.inputs) needed[input] = true;
  }
  const size_t removed = std::erase_if(graph.nodes, std::not_fn(must_run));
  for (size_t id = 0; id < graph.values.size(); ++id) {
    if (!needed[id]) graph.values[id].constant.reset();
  }
  return removed > 0;
}

}  // namespace quern
