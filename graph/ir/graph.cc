#include "graph/ir/graph.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace quern {
namespace {

// Lists that decide shapes are far shorter than this. Weights are left to views and kernels.
constexpr int64_t kMaxEvaluatedElements = 64;

void CopyElements(const Tensor& source, const Layout& from, std::string& target, const Layout& to) {
  const int64_t bytes = ElementBytes(source.type().data_type);
  for (int64_t i = 0, count = ElementCount(from.shape()); i < count; ++i) {
    std::memcpy(&target[to.OffsetOf(i) * bytes], &source.bytes()[from.OffsetOf(i) * bytes], bytes);
  }
}

std::optional<Tensor> Evaluate(const Operator& op, NodeView node) {
  if (op.has_side_effects || !IsStatic(node.output.shape)) return {};
  const bool small = node.output.elements() <= kMaxEvaluatedElements;
  if (op.evaluate != nullptr) return small ? op.evaluate(node) : std::nullopt;
  if (op.view == nullptr && op.parts == nullptr) return {};
  if (!std::ranges::all_of(node.inputs, [](const Value* in) { return in->constant.has_value(); })) {
    return {};
  }
  const Layout output = Layout::Dense(node.output.shape);
  std::string bytes(small ? node.output.bytes() : 0, 0);
  if (op.view != nullptr) {
    const Tensor& source = *node.inputs[0]->constant;
    const Layout view = *op.view(node, Layout::Dense(source.type().shape));
    if (view == output && node.output.elements() == source.type().elements()) {
      return source.Reinterpreted(node.output);
    }
    if (!small) return {};
    CopyElements(source, view, bytes, output);
  } else {
    if (!small) return {};
    const std::vector<Layout> parts = op.parts(node, output);
    for (size_t i = 0; i < parts.size(); ++i) {
      CopyElements(*node.inputs[i]->constant, Layout::Dense(parts[i].shape()), bytes, parts[i]);
    }
  }
  return *Tensor::FromBytes(node.output, std::move(bytes));
}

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

int64_t ConstantBytes(const Graph& graph) {
  absl::flat_hash_set<const void*> counted;
  int64_t bytes = 0;
  for (const Value& value : graph.values) {
    if (value.constant && counted.insert(&value.constant->bytes()).second)
      bytes += value.type.bytes();
  }
  return bytes;
}

std::string ErrorPrefix(std::string_view node, std::string_view op) {
  return absl::StrCat("node '", node, "' (", op, "): ");
}

absl::Status InferNode(Graph& graph, Node& node) {
  const std::vector<const Value*> inputs = graph.InputsOf(node);
  Value& output = graph.values[node.output];
  ABSL_ASSIGN_OR_RETURN(output.type, InferType(*node.op, {node.attributes, inputs}));
  output.constant = Evaluate(*node.op, {node.attributes, inputs, output.type});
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
