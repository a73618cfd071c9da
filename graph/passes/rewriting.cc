#include "graph/passes/rewriting.h"

#include <map>
#include <numeric>
#include <utility>

namespace quern {
namespace {

// A formula that is written beside a graph, and joins it only if it turns out to be valid.
class FormulaDraft {
 public:
  FormulaDraft(Graph& graph, const OperatorRegistry& operators, const Node& replaced)
      : graph_(graph),
        replaced_(replaced),
        builder_(operators),
        emitter_(builder_, replaced.name) {}

  Expression Take(ValueId id) {
    const Value& value = graph_.values[id];
    const ValueId own = value.constant ? builder_.AddConstant(*value.constant)
                                       : builder_.AddParameter(value.full_type());
    ids_in_graph_[own] = id;
    return {emitter_, own};
  }

  // Returns false, and changes nothing, unless `result` can stand for the replaced node.
  bool AppendTo(std::vector<Node>& nodes, ValueId result) && {
    const Value& value = builder_.value(result);
    if (!emitter_.status().ok() || value.constant || ids_in_graph_.contains(result) ||
        value.type != graph_.values[replaced_.output()].type) {
      return false;
    }
    ids_in_graph_[result] = replaced_.output();
    Graph formula = std::move(builder_).FinishBody({result});
    for (Node& node : formula.nodes) {
      if (formula.values[node.output()].constant) continue;
      for (std::vector<ValueId>* ids : {&node.inputs, &node.outputs}) {
        for (ValueId& id : *ids) {
          const auto [entry, added] = ids_in_graph_.try_emplace(id);
          if (added) entry->second = graph_.AddValue(formula.values[id]);
          id = entry->second;
        }
      }
      nodes.push_back(std::move(node));
    }
    return true;
  }

 private:
  Graph& graph_;
  const Node& replaced_;
  GraphBuilder builder_;
  NodeEmitter emitter_;
  std::map<ValueId, ValueId> ids_in_graph_;
};

}  // namespace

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
    for (ValueId& input : node.inputs) {
      changed |= input != sources[input];
      input = sources[input];
    }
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
      node = std::move(next);
      changed = true;
    }
    // Exporters leave many, such as a Cast to the type that a tensor has already.
    if (node.op->name == "Identity") sources[node.output()] = node.inputs[0];
  }
  return changed;
}

bool RewriteAsFormulas(Graph& graph, const PassContext& context, const FormulaRule& rule) {
  const Matcher matcher(graph);
  std::vector<Node> nodes;
  bool changed = false;
  for (const Node& node : graph.nodes) {
    FormulaDraft draft(graph, context.operators, node);
    const std::optional<Expression> formula =
        rule(matcher, node, [&](ValueId id) { return draft.Take(id); });
    if (formula && std::move(draft).AppendTo(nodes, *formula)) {
      changed = true;
    } else {
      nodes.push_back(node);
    }
  }
  graph.nodes = std::move(nodes);
  return changed;
}

bool DeviceRuns(const PassContext& context, std::string_view name, const std::vector<Dims>& shapes,
                Attributes attributes) {
  std::vector<TensorType> types;
  types.reserve(shapes.size());
  for (const Dims& shape : shapes) types.push_back({DataType::kFloat32, shape});
  return context.has_kernel(SampleProblem(context, name, types, std::move(attributes)));
}

Problem SampleProblem(const PassContext& context, std::string_view name,
                      const std::vector<TensorType>& types, Attributes attributes) {
  const Operator& op = *context.operators.Find(name);
  Problem problem{.input_count = types.size() - 1,
                  .operations = {{&op, *CompleteAttributes(op, std::move(attributes))}}};
  for (const TensorType& type : types) {
    Problem::Operation& operation = problem.operations[0];
    (problem.tensors.size() < problem.input_count ? operation.inputs : operation.outputs)
        .push_back(problem.tensors.size());
    problem.tensors.push_back({type.data_type, Layout::Dense(type.shape)});
  }
  return problem;
}

}  // namespace quern
