#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "graph/passes/passes.h"

namespace quern {

absl::StatusOr<bool> MergeCommonNodes(Graph& graph, const PassContext& context) {
  // Exporters repeat small constants, which would hide that their readers are equal.
  constexpr size_t kMaxComparedBytes = 512;
  std::vector<ValueId> originals(graph.values.size());
  std::iota(originals.begin(), originals.end(), 0);
  absl::flat_hash_map<std::string, ValueId> constants, computations;
  for (ValueId& id : originals) {
    const std::optional<Tensor>& constant = graph.values[id].constant;
    if (!constant || constant->bytes().size() > kMaxComparedBytes) continue;
    id = constants.try_emplace(absl::StrCat(constant->type(), constant->bytes()), id).first->second;
  }

  bool changed = false;
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = originals[input];
    if (node.op->has_side_effects || node.op->infer_all != nullptr) continue;
    const auto [first, added] = computations.try_emplace(
        absl::StrCat(node.op->name, " ", node.attributes.ToString(),
                     node.may_skip_rounding ? " loosely " : " ", absl::StrJoin(node.inputs, ",")),
        node.output());
    if (added) continue;
    // It stays only if it is a graph output, whose name must be kept.
    originals[node.output()] = first->second;
    node = {node.name, context.operators.Find("Identity"), {}, {first->second}, node.outputs};
    changed = true;
  }
  return changed;
}

}  // namespace quern
