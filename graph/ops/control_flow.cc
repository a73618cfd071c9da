// Operators that decide which nodes run, and how often.
#include "graph/ir/expression.h"
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

// One whose type only a request decides is checked then.
absl::Status CheckSingle(const Value& value, DataType type, std::string_view role) {
  if (value.form.is_unknown() || (value.form.is_plain() && value.type.data_type == type &&
                                  Compatible(value.type.elements(), 1))) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected one ", type, " as its ", role, ", got ",
                         value.full_type().ToString());
}

ValueType OutputType(const Graph& body, size_t index) {
  return body.values[body.outputs[index]].full_type();
}

absl::StatusOr<std::vector<ValueType>> InferIf(Inference node) {
  if (node.bodies.size() != 2) return InvalidArgument("expected two branches");
  ABSL_RETURN_IF_ERROR(CheckSingle(*node.inputs[0], DataType::kBool, "condition"));
  const Graph &if_true = *node.bodies[0], &if_false = *node.bodies[1];
  if (!if_true.failure.ok() && !if_false.failure.ok()) return if_true.failure;
  const Graph &first = if_true.failure.ok() ? if_true : if_false,
              &second = if_false.failure.ok() ? if_false : if_true;
  if (first.outputs.size() != second.outputs.size()) {
    return InvalidArgument("expected its branches to have as many outputs as each other, got ",
                           first.outputs.size(), " and ", second.outputs.size());
  }
  std::vector<ValueType> types;
  types.reserve(first.outputs.size());
  for (size_t i = 0; i < first.outputs.size(); ++i)
    types.push_back(Join(OutputType(first, i), OutputType(second, i)));
  return types;
}

absl::StatusOr<std::vector<ValueType>> InferLoop(Inference node) {
  if (node.bodies.size() != 1) return InvalidArgument("expected a body");
  const Graph& body = *node.bodies[0];
  ABSL_RETURN_IF_ERROR(CheckSingle(*node.inputs[0], DataType::kInt64, "trip count"));
  ABSL_RETURN_IF_ERROR(CheckSingle(*node.inputs[1], DataType::kBool, "condition"));
  ABSL_RETURN_IF_ERROR(
      CheckSingle(body.values[body.outputs[0]], DataType::kBool, "body's condition"));
  const size_t carried = node.attributes.Int("carried");
  std::vector<ValueType> types;
  types.reserve(body.outputs.size());
  for (size_t i = 0; i < carried; ++i) types.push_back(body.values[body.inputs[2 + i]].full_type());
  for (size_t i = 1 + carried; i < body.outputs.size(); ++i) {
    ValueType& stack = types.emplace_back(OutputType(body, i));
    if (!stack.form.is_plain() && !stack.form.is_unknown())
      return InvalidArgument("cannot stack ", stack.ToString());
    stack.tensor.shape.insert(stack.tensor.shape.begin(), kOpen);
  }
  return types;
}

absl::StatusOr<std::vector<ValueType>> InferDeferred(Inference node) {
  const int64_t count = node.attributes.Int("outputs");
  if (count < 1 || count > kAnyNumber) return InvalidArgument("cannot have ", count, " outputs");
  return std::vector(count, ValueType{.form = kUnknownForm});
}

std::vector<ValueId> ExpandBranch(NodeEmitter& emitter, const std::vector<ValueId>& inputs,
                                  const Attributes&) {
  const Expression condition(emitter, inputs[2]);
  const std::optional<int64_t> known = condition.KnownValue();
  if (!known || condition.data_type() != DataType::kBool) return {};
  return {inputs[*known != 0 ? 0 : 1]};
}

absl::StatusOr<TensorType> InferBranch(Inference node) {
  ABSL_RETURN_IF_ERROR(CheckSingle(*node.inputs[2], DataType::kBool, "condition"));
  const ValueType joined = Join({node.input(0)}, {node.input(1)});
  if (joined.form.is_plain()) return joined.tensor;
  return InvalidArgument("expected values of one type and rank, got ", node.input(0), " and ",
                         node.input(1));
}

}  // namespace

void AddControlFlow(OperatorRegistry& registry) {
  registry.Add({.name = "If",
                .max_inputs = kAnyNumber,
                .host_action = HostAction::kIf,
                .infer_all = InferIf});
  registry.Add({.name = "Loop",
                .min_inputs = 2,
                .max_inputs = kAnyNumber,
                .attributes = {{"carried", Dims{0}}},
                .host_action = HostAction::kLoop,
                .infer_all = InferLoop});
  // Its source is lowered for each set of ranks that requests bring, or with `exact` of shapes.
  registry.Add({.name = "Deferred",
                .max_inputs = kAnyNumber,
                .attributes = {{"outputs", Dims{1}}, {"exact", Dims{0}}},
                .host_action = HostAction::kDeferred,
                .infer_all = InferDeferred});
  // A short way to write an If. No finished graph has one: see GatherBranches.
  registry.Add({.name = "Branch",
                .min_inputs = 3,
                .max_inputs = 3,
                .expand = ExpandBranch,
                .infer = InferBranch});
}

}  // namespace quern::ops
