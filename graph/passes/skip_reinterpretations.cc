#include "graph/passes/rewriting.h"

namespace quern {
namespace {

std::optional<Replacement> SkipEarlier(const Matcher& matcher, const Node& node) {
  const bool reinterprets = node.op->name == "Reinterpret";
  if (!reinterprets && node.op->name != "TypeCvt") return {};
  const Node* earlier = matcher.Producer(node.inputs[0], "Reinterpret");
  if (earlier == nullptr) return {};
  const ValueId source = earlier->inputs[0];
  const DataType first = matcher.value(source).type.data_type,
                 last = matcher.value(node.output()).type.data_type;
  if (reinterprets && first == last) return Replacement{"Identity", {source}};
  // With a scale of 1, a quantized number is its integer.
  const bool same_value = last == DataType::kFloat32 && first.scale() == 1 &&
                          first.zero_point() == 0 &&
                          !matcher.value(earlier->output()).type.data_type.quantized();
  if (!reinterprets && !same_value) return {};
  return Replacement{node.op->name, {source}, node.attributes};
}

}  // namespace

absl::StatusOr<bool> SkipReinterpretations(Graph& graph, const PassContext& context) {
  return Rewrite(graph, context, {{SkipEarlier}});
}

}  // namespace quern
