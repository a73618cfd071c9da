#include "graph/ir/graph.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "graph/ir/evaluation.h"

namespace quern {
namespace {

absl::StatusOr<TensorType> InferType(const Operator& op, Inference inference) {
  ABSL_RETURN_IF_ERROR(CheckInputCount(op, inference.inputs.size()));
  ABSL_ASSIGN_OR_RETURN(TensorType type, op.infer(inference));
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape)).SetPrepend() << "output ";
  return type;
}

}  // namespace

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
  for (const Node& node : graph.nodes) producers[node.output] = &node;
  return producers;
}

int64_t ConstantBytes(const Graph& graph) {
  absl::flat_hash_set<const void*> counted;
  int64_t bytes = 0;
  for (const Value& value : graph.values) {
    if (value.constant && counted.insert(value.constant->bytes().data()).second)
      bytes += value.type.bytes();
  }
  return bytes;
}

std::string ErrorPrefix(std::string_view node, std::string_view op) {
  return absl::StrCat("node '", node, "' (", op, "): ");
}

void TakeBranch(const Graph& graph, Node& node) {
  if (!node.op->is_branch) return;
  const std::optional<Tensor>& condition = graph.values[node.inputs[2]].constant;
  if (!condition || condition->bytes().size() != 1) return;
  node.inputs[0] = node.inputs[1] = node.inputs[condition->bytes()[0] != 0 ? 0 : 1];
}

absl::Status InferNode(Graph& graph, Node& node) {
  TakeBranch(graph, node);
  const std::vector<const Value*> inputs = graph.InputsOf(node);
  Value& output = graph.values[node.output];
  ABSL_ASSIGN_OR_RETURN(output.type, InferType(*node.op, {node.attributes, inputs}));
  const NodeView view{node.attributes, inputs, output.type};
  output.constant = Evaluate(*node.op, view);
  output.known_part = output.constant ? Dims() : EvaluateInPart(*node.op, view);
  if (!output.known_part.empty() && std::ranges::count(output.known_part, kUnknownElement) == 0)
    output.constant = *Tensor::FromInts(output.type, std::exchange(output.known_part, {}));
  return absl::OkStatus();
}

bool IsShapeArithmetic(const Graph& graph, const Node& node) {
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
         Evaluate(*node.op, {node.attributes, inputs, graph.values[node.output].type});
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
    if (computed[node.output]) return broken(node.output, "is computed twice");
    computed[node.output] = true;
    Attributes attributes = node.attributes;
    const absl::StatusOr<TensorType> type = InferType(*node.op, {attributes, graph.InputsOf(node)});
    if (!type.ok()) return broken(node.output, type.status().message());
    if (*type != graph.values[node.output].type) return broken(node.output, "has a stale type");
  }
  for (ValueId output : graph.outputs) {
    if (!available(output)) return broken(output, "is never computed");
  }
  return absl::OkStatus();
}

}  // namespace quern
