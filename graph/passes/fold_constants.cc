#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/subgraph.h"
#include "graph/passes/passes.h"

namespace quern {
namespace {

// For each value that depends only on constants, the bytes of stored data behind it; otherwise -1.
std::vector<int64_t> FindFoldable(const Graph& graph, int64_t all_constant_bytes) {
  std::vector<int64_t> stored(graph.values.size(), -1);
  for (size_t id = 0; id < stored.size(); ++id) {
    if (graph.values[id].constant) stored[id] = graph.values[id].type.bytes();
  }
  for (const Node& node : graph.nodes) {
    const TensorType& type = graph.values[node.output()].type;
    if (node.op->has_side_effects || node.op->infer_all != nullptr || !IsStatic(type.shape))
      continue;
    if (std::ranges::any_of(node.inputs, [&](ValueId input) { return stored[input] < 0; }))
      continue;
    // It has to wait for the next round.
    if (std::ranges::any_of(node.shape_inputs(),
                            [&](ValueId id) { return !graph.values[id].constant; }))
      continue;
    int64_t sources = 0;
    for (ValueId input : node.inputs)
      sources = std::min(sources + stored[input], all_constant_bytes);
    if (node.op->view != nullptr || type.bytes() <= MaxFoldedBytes(sources)) {
      stored[node.output()] = std::min(sources, type.bytes());
    }
  }
  return stored;
}

// The foldable views that are better left as they are. The others need a copy, as a reshaped
// transposition does, and every request would make it again.
std::vector<bool> FindViewsToKeep(const Graph& graph, const std::vector<int64_t>& stored) {
  std::vector<bool> kept(graph.values.size());
  absl::flat_hash_map<ValueId, Layout> layouts;
  for (const Node& node : graph.nodes) {
    if (stored[node.output()] < 0 || node.op->view == nullptr) continue;
    const ValueId source = node.inputs[0], result = node.output();
    const TensorType& type = graph.values[result].type;
    const auto known = layouts.find(source);
    std::optional<Layout> layout = node.op->view(
        {node.attributes, graph.InputsOf(node), type},
        known != layouts.end() ? known->second : Layout::Dense(graph.values[source].type.shape));
    kept[result] = layout || type.bytes() > MaxFoldedBytes(stored[result]);
    if (layout) layouts.emplace(result, *std::move(layout));
  }
  return kept;
}

// The last foldable results. Where that is a view to keep, its source is folded instead.
std::vector<ValueId> FindResults(const Graph& graph, const std::vector<int64_t>& stored) {
  const std::vector<bool> kept = FindViewsToKeep(graph, stored);
  std::vector<bool> wanted(graph.values.size());
  for (ValueId output : graph.outputs) wanted[output] = true;
  std::vector<ValueId> results;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (stored[node->output()] < 0 || (wanted[node->output()] && kept[node->output()])) {
      for (ValueId input : node->inputs) wanted[input] = true;
    } else if (wanted[node->output()] && !graph.values[node->output()].constant) {
      results.push_back(node->output());
    }
  }
  return results;
}

// Takes from the end of `results` what fits in a modest amount of memory, and computes it.
absl::Status FoldSome(Graph& graph, std::vector<ValueId>& results, const PassContext& context) {
  constexpr int64_t kEnoughBytes = 32 << 20;
  std::vector<ValueId> taken;
  std::vector<bool> needed(graph.values.size());
  for (int64_t bytes = 0; !results.empty() && bytes < kEnoughBytes; results.pop_back()) {
    needed[taken.emplace_back(results.back())] = true;
    bytes += graph.values[results.back()].type.bytes();
  }
  const auto must_run = [&](const Node& node) {
    return needed[node.output()] && !graph.values[node.output()].constant;
  };
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (!must_run(node)) continue;
    for (ValueId input : node.inputs) needed[input] = true;
  }
  Subgraph part(graph);
  for (const Node& node : graph.nodes | std::views::filter(must_run)) part.AddNode(node);
  for (ValueId result : taken) part.AddOutput(result);
  ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, context.evaluate(part.graph()));
  for (size_t i = 0; i < taken.size(); ++i)
    graph.values[taken[i]].constant = context.keep(std::move(tensors[i]));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> FoldConstants(Graph& graph, const PassContext& context) {
  const int64_t all_constant_bytes = ConstantBytes(graph);
  // A folded shape can make further nodes static, and so foldable.
  for (bool changed = false;; changed = true) {
    const std::vector<int64_t> stored = FindFoldable(graph, all_constant_bytes);
    std::vector<ValueId> results = FindResults(graph, stored);
    if (results.empty()) return changed;
    while (!results.empty()) ABSL_RETURN_IF_ERROR(FoldSome(graph, results, context));
    std::erase_if(graph.nodes, [&](const Node& node) {
      return graph.values[node.output()].constant.has_value();
    });
    ABSL_RETURN_IF_ERROR(InferNodes(graph));
  }
}

}  // namespace quern
