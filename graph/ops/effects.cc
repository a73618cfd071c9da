// Operators that do more than give a result.
#include "graph/ir/node_emitter.h"
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

constexpr const char* kCoefficients[] = {"alpha", "beta", "bias"};

// The coefficients become variables, so that users can change them between runs.
std::vector<ValueId> ExpandAddUpdate(NodeEmitter& emitter, const std::vector<ValueId>& given,
                                     const Attributes& attributes) {
  const Value variable = emitter.Describe(given[0]);
  if (!variable.is_variable)
    return {emitter.Fail(InvalidArgument("'", variable.name, "' is no variable"))};
  if (given.size() > 2) {
    const bool unset = attributes.Float("alpha") == 1 && attributes.Float("beta") == 1 &&
                       attributes.Float("bias") == 0;
    if (given.size() == 5 && unset) return {};
    return {emitter.Fail(
        InvalidArgument("expected alpha, beta and bias as three inputs or as attributes"))};
  }
  std::vector<ValueId> inputs = {given[0], emitter.Convert(given[1], variable.type.data_type)};
  for (const char* name : kCoefficients) {
    const auto value = static_cast<float>(attributes.Float(name));
    inputs.push_back(emitter.EmitVariable(absl::StrCat(variable.name, ".", name),
                                          Tensor::FromFloats({}, {&value, 1})));
  }
  return {emitter.Emit("AddUpdate", inputs)};
}

absl::StatusOr<TensorType> InferAddUpdate(Inference node) {
  const TensorType& variable = node.input(0);
  ABSL_ASSIGN_OR_RETURN(const DataType type,
                        CommonDataType({node.attributes, node.inputs.first(2)}));
  if (!IsFloat(type) && !IsInteger(type)) return InvalidArgument("cannot update ", variable);
  ABSL_ASSIGN_OR_RETURN(const Dims shape, BroadcastShapes(variable.shape, node.input(1).shape));
  if (!Compatible(shape, variable.shape)) {
    return InvalidArgument("a delta of ", node.input(1), " does not broadcast to ", variable);
  }
  for (const Value* coefficient : node.inputs.subspan(2)) {
    if (coefficient->type == TensorType{DataType::kFloat32, {}}) continue;
    return InvalidArgument("expected '", coefficient->name, "' to be a float32 scalar, got ",
                           coefficient->type);
  }
  return variable;
}

std::vector<ValueId> ExpandAssertEqual(NodeEmitter& emitter, const std::vector<ValueId>& inputs,
                                       const Attributes& attributes) {
  return {emitter.Emit("VirtualDep", {inputs[0], emitter.Emit("CheckEqual", inputs, attributes)})};
}

absl::StatusOr<TensorType> InferCheckEqual(Inference node) {
  ABSL_RETURN_IF_ERROR(CommonDataType(node).status());
  if (!Compatible(node.input(0).shape, node.input(1).shape)) {
    return InvalidArgument("expected equal shapes, got ", node.input(0), " and ", node.input(1));
  }
  return TensorType{DataType::kBool, {}};
}

}  // namespace

void AddEffects(OperatorRegistry& registry) {
  const auto coefficient = [](size_t i, double value) {
    return AttributeSchema{
        .name = kCoefficients[i], .default_value = Floats{value}, .only_for_expansion = true};
  };
  registry.Add({
      .name = "AddUpdate",
      .min_inputs = 2,
      .max_inputs = 5,
      .attributes = {coefficient(0, 1), coefficient(1, 1), coefficient(2, 0)},
      .has_side_effects = true,
      .updates_variable = true,
      .expand = ExpandAddUpdate,
      .infer = InferAddUpdate,
  });
  const AttributeSchema tolerance{"tolerance", Floats{1e-4}};
  registry.Add({
      .name = "AssertEqual",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {tolerance},
      .expand = ExpandAssertEqual,
  });
  // Gives true, or fails the run.
  registry.Add({
      .name = "CheckEqual",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {tolerance},
      .has_side_effects = true,
      .infer = InferCheckEqual,
  });
  registry.Add({
      .name = "VirtualDep",
      .max_inputs = kAnyNumber,
      .has_side_effects = true,
      .infer = SameType,
      .view = ViewReshaped,
  });
}

}  // namespace quern::ops
