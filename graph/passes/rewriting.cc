#include "graph/passes/rewriting.h"

#include <numeric>

namespace quern {

const Node* Matcher::Producer(ValueId id, std::string_view op) const {
  const Node* node = producers_[id];
  return node != nullptr && node->op->name == op ? node : nullptr;
}

const Node* Matcher::Elemwise(ValueId id, std::string_view mode) const {
  const Node* node = Producer(id, "Elemwise");
  return node != nullptr && node->attributes.Text("mode") == mode ? node : nullptr;
}

std::optional<double> Matcher::Scalar(ValueId id) const {
  const auto& [type, constant] = std::tie(value(id).type, value(id).constant);
  if (!constant || type.data_type != DataType::kFloat32 || type.elements() != 1) return {};
  return constant->values<float>()[0];
}

Matcher::Scaled Matcher::WithoutFactor(ValueId id) const {
  if (const Node* product = Elemwise(id, "MUL")) {
    for (size_t i : {0, 1}) {
      if (const std::optional<double> factor = Scalar(product->inputs[i]))
        return {product->inputs[1 - i], *factor};
    }
  } else if (const Node* quotient = Elemwise(id, "TRUE_DIV")) {
    if (const std::optional<double> divisor = Scalar(quotient->inputs[1]))
      return {quotient->inputs[0], 1 / *divisor};
  }
  return {id, 1};
}

std::optional<Matcher::Shifted> Matcher::WithoutTerm(ValueId id) const {
  const Node* sum = Elemwise(id, "ADD");
  for (size_t i = 0; sum != nullptr && i < 2; ++i) {
    if (const std::optional<double> term = Scalar(sum->inputs[i]))
      return Shifted{sum->inputs[1 - i], *term};
  }
  return {};
}

absl::StatusOr<bool> Rewrite(Graph& graph, const PassContext& context,
                             std::span<const Rule> rules) {
  const Matcher matcher(graph);
  std::vector<ValueId> sources(graph.values.size());
  std::iota(sources.begin(), sources.end(), 0);
  bool changed = false;
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = sources[input];
    for (Rule rule : rules) {
      std::optional<Replacement> found = rule(matcher, node);
      if (!found) continue;
      Node next{
          node.name, context.operators.Find(found->op), {}, std::move(found->inputs), node.outputs};
      ABSL_ASSIGN_OR_RETURN(next.attributes,
                            CompleteAttributes(*next.op, std::move(found->attributes)));
      DropExpansionAttributes(*next.op, next.attributes);
      const absl::StatusOr<TensorType> type =
          next.op->infer({next.attributes, graph.InputsOf(next)});
      if (!type.ok() || *type != graph.values[node.output()].type) continue;
      if (found->op == "Identity") sources[node.output()] = next.inputs[0];
      node = std::move(next);
      changed = true;
    }
  }
  return changed;
}

}  // namespace quern
