#include "graph/ir/graph.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "graph/ir/evaluation.h"

namespace quern {

size_t Node::FirstInputOf(size_t body) const {
  if (op->host_action == HostAction::kLoop) return 0;
  return body == 0 ? 1 : 1 + bodies[0]->inputs.size();
}

bool Node::HasSideEffects() const {
  return op->has_side_effects || std::ranges::any_of(bodies, [](const Body& body) {
           return std::ranges::any_of(body->nodes, &Node::HasSideEffects);
         });
}

ValueId Graph::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::AddConstant(std::string name, Tensor tensor) {
  TensorType type = tensor.type();
  return AddValue({std::move(name), std::move(type), std::move(tensor)});
}

std::vector<const Value*> Graph::InputsOf(const Node& node) const {
  std::vector<const Value*> result;
  result.reserve(node.inputs.size());
  for (ValueId id : node.inputs) result.push_back(&values[id]);
  return result;
}

const InputTraits& Graph::TraitsOf(ValueId input) const {
  static const InputTraits none;
  const auto found = input_traits.find(input);
  return found == input_traits.end() ? none : found->second;
}

void VisitGraphs(const Graph& graph, const std::function<void(const Graph&)>& visit) {
  visit(graph);
  for (const Node& node : graph.nodes) {
    for (const Body& body : node.bodies) VisitGraphs(*body, visit);
  }
}

std::vector<int> CountUses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (ValueId input : node.inputs) ++uses[input];
  }
  for (ValueId output : graph.outputs) ++uses[output];
  return uses;
}

std::vector<const Node*> FindProducers(const Graph& graph) {
  std::vector<const Node*> producers(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (ValueId output : node.outputs) producers[output] = &node;
  }
  return producers;
}

std::vector<Tensor> ListConstants(const Graph& graph) {
  absl::flat_hash_set<const Tensor::Storage*> listed;
  std::vector<Tensor> constants;
  const auto add = [&](const std::optional<Tensor>& constant) {
    if (constant && listed.insert(&constant->storage()).second) constants.push_back(*constant);
  };
  VisitGraphs(graph, [&](const Graph& part) {
    for (const Value& value : part.values) add(value.constant);
  });
  for (const auto& [input, traits] : graph.input_traits) add(traits.default_value);
  return constants;
}

int64_t ConstantBytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const Tensor& constant : ListConstants(graph)) bytes += constant.type().bytes();
  return bytes;
}

std::string ErrorPrefix(std::string_view node, std::string_view op) {
  return absl::StrCat("node '", node, "' (", op, "): ");
}

absl::StatusOr<std::vector<ValueType>> InferTypes(const Operator& op, Inference inference) {
  ABSL_RETURN_IF_ERROR(CheckInputCount(op, inference.inputs.size()));
  for (const Value* input : inference.inputs) {
    if (input->type.data_type == DataType::kString && !op.takes_strings())
      return InvalidArgument("expected '", input->name, "' to hold numbers, got strings");
    if (op.runs_on_host() || input->form.is_plain()) continue;
    return InvalidArgument("expected '", input->name, "' to be a tensor of known rank, got ",
                           input->full_type().ToString());
  }
  std::vector<ValueType> types;
  if (op.infer_all != nullptr) {
    ABSL_ASSIGN_OR_RETURN(types, op.infer_all(inference));
  } else {
    ABSL_ASSIGN_OR_RETURN(types.emplace_back().tensor, op.infer(inference));
  }
  if (types.empty()) return InvalidArgument("it has no output");
  for (const ValueType& type : types)
    ABSL_RETURN_IF_ERROR(CheckShape(type.tensor.shape)).SetPrepend() << "output ";
  return types;
}

absl::Status InferNode(Graph& graph, Node& node) {
  ABSL_ASSIGN_OR_RETURN(std::vector<ValueType> types,
                        InferTypes(*node.op, {node.attributes, graph.InputsOf(node), node.bodies}));
  for (size_t i = 0; i < types.size(); ++i) {
    if (i == node.outputs.size()) node.outputs.push_back(graph.AddValue({}));
    Value& result = graph.values[node.outputs[i]];
    result.form = types[i].form;
    if (result.form.tensors == Form::Tensors::kTyped) result.type = std::move(types[i].tensor);
  }
  if (node.op->infer_all != nullptr) return absl::OkStatus();
  const std::vector<const Value*> inputs = graph.InputsOf(node);
  Value& output = graph.values[node.output()];
  const NodeView view{node.attributes, inputs, output.type};
  output.constant = Evaluate(*node.op, view);
  output.known_part = output.constant ? Dims() : EvaluateInPart(*node.op, view);
  if (!output.known_part.empty() && std::ranges::count(output.known_part, kUnknownElement) == 0)
    output.constant = *Tensor::FromInts(output.type, std::exchange(output.known_part, {}));
  return absl::OkStatus();
}

bool IsShapeArithmetic(const Graph& graph, const Node& node) {
  if (node.op->infer_all != nullptr) return false;
  // Whether a rule can evaluate a node depends on types alone, so zeros stand in for the data.
  std::deque<Value> stand_ins;
  std::vector<const Value*> inputs = graph.InputsOf(node);
  for (const Value*& input : inputs) {
    if (input->constant) continue;
    const TensorType& type = input->type;
    if (!IsStatic(type.shape) || type.elements() > kMaxEvaluatedElements) return false;
    input = &stand_ins.emplace_back("", type, Tensor::Zeros(type));
  }
  const bool shape_is_fixed = std::ranges::all_of(
      node.shape_inputs(), [&](ValueId id) { return graph.values[id].constant.has_value(); });
  return shape_is_fixed &&
         Evaluate(*node.op, {node.attributes, inputs, graph.values[node.output()].type});
}

absl::Status Verify(const Graph& graph) {
  const auto broken = [&](ValueId id, std::string_view what) {
    return absl::InternalError(absl::StrCat("tensor '", graph.values[id].name, "' ", what));
  };
  std::vector<bool> computed(graph.values.size());
  const auto available = [&](ValueId id) { return computed[id] || graph.values[id].constant; };
  for (ValueId input : graph.inputs) computed[input] = true;
  for (const Variable& variable : graph.variables) computed[variable.value] = true;
  for (const Node& node : graph.nodes) {
    for (ValueId input : node.inputs) {
      if (!available(input)) return broken(input, "is read before it is computed");
    }
    Attributes attributes = node.attributes;
    const absl::StatusOr<std::vector<ValueType>> types =
        InferTypes(*node.op, {attributes, graph.InputsOf(node), node.bodies});
    if (!types.ok()) return broken(node.output(), types.status().message());
    for (size_t i = 0; i < types->size(); ++i) {
      const ValueId output = node.outputs[i];
      if (computed[output]) return broken(output, "is computed twice");
      computed[output] = true;
      if ((*types)[i] != graph.values[output].full_type())
        return broken(output, "has a stale type");
    }
  }
  for (ValueId output : graph.outputs) {
    if (!available(output)) return broken(output, "is never computed");
  }
  return absl::OkStatus();
}

}  // namespace quern
