// Operators on sequences and optionals, which only the host holds. They mean what ONNX's do.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

using Results = absl::StatusOr<std::vector<ValueType>>;

absl::Status Expect(bool holds, const Value& value, std::string_view what) {
  if (holds || value.form.is_unknown()) return absl::OkStatus();
  return InvalidArgument("expected '", value.name, "' to be ", what, ", got ",
                         value.full_type().ToString());
}

absl::Status ExpectTensor(const Value& value) {
  return Expect(value.form.is_plain(), value, "a tensor");
}

absl::Status ExpectIntegers(const Value& value) {
  const DataType type = value.type.data_type;
  return Expect(value.form.is_plain() && (type == DataType::kInt64 || type == DataType::kInt32),
                value, "int32 or int64");
}

ValueType SequenceOf(ValueType element) {
  element.form.is_sequence = true;
  return element;
}

// Of input 0. With `position`, it also checks that input if the node has it.
absl::StatusOr<ValueType> SequenceType(const Inference& node, size_t position = SIZE_MAX) {
  const Value& sequence = *node.inputs[0];
  ABSL_RETURN_IF_ERROR(
      Expect(sequence.form.is_sequence && !sequence.form.is_optional, sequence, "a sequence"));
  if (position < node.inputs.size()) {
    ABSL_RETURN_IF_ERROR(ExpectIntegers(*node.inputs[position]));
  }
  return SequenceOf(sequence.full_type());
}

// A container that is empty at first may be filled by a later trip of a loop.
ValueType ElementOf(const ValueType& container) {
  if (container.form.tensors != Form::Tensors::kTyped) return {.form = kUnknownForm};
  return {container.tensor};
}

Results InferConstruct(Inference node) {
  ValueType sequence = SequenceOf({.form = {Form::Tensors::kNone}});
  for (const Value* input : node.inputs) {
    ABSL_RETURN_IF_ERROR(ExpectTensor(*input));
    sequence = Join(sequence, SequenceOf(input->full_type()));
  }
  return std::vector{sequence};
}

Results InferAt(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const ValueType sequence, SequenceType(node, 1));
  return std::vector{ElementOf(sequence)};
}

Results InferInsert(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const ValueType sequence, SequenceType(node, 2));
  ABSL_RETURN_IF_ERROR(ExpectTensor(*node.inputs[1]));
  return std::vector{Join(sequence, SequenceOf(node.inputs[1]->full_type()))};
}

Results InferErase(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const ValueType sequence, SequenceType(node, 1));
  return std::vector{sequence};
}

Results InferLength(Inference node) {
  ABSL_RETURN_IF_ERROR(SequenceType(node).status());
  return std::vector{ValueType{{DataType::kInt64, {}}}};
}

Results InferSplit(Inference node) {
  ABSL_RETURN_IF_ERROR(ExpectTensor(*node.inputs[0]));
  const bool has_sizes = node.inputs.size() > 1;
  ABSL_RETURN_IF_ERROR(has_sizes ? ExpectIntegers(*node.inputs[1]) : absl::OkStatus());
  ValueType part = node.inputs[0]->full_type();
  if (!part.form.is_plain()) return std::vector{SequenceOf(part)};
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
  Dims& shape = part.tensor.shape;
  shape[axis] = has_sizes ? kOpen : 1;
  if (!has_sizes && node.attributes.Int("keepdims") == 0) shape.erase(shape.begin() + axis);
  return std::vector{SequenceOf(part)};
}

Results InferConcatenation(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const ValueType sequence, SequenceType(node));
  ValueType whole = ElementOf(sequence);
  if (!whole.form.is_plain()) return std::vector{whole};
  Dims& shape = whole.tensor.shape;
  const bool stacks = node.attributes.Int("new_axis") != 0;
  ABSL_ASSIGN_OR_RETURN(const int64_t axis,
                        ResolveAxis(node.attributes.Int("axis"), std::ssize(shape) + stacks));
  if (stacks) shape.insert(shape.begin() + axis, kOpen);
  shape[axis] = kOpen;
  return std::vector{whole};
}

Results InferOptional(Inference node) {
  ValueType optional =
      node.inputs.empty() ? ValueType{.form = {Form::Tensors::kNone}} : node.inputs[0]->full_type();
  optional.form.is_optional = !optional.form.is_unknown();
  return std::vector{optional};
}

Results InferHasElement(Inference) { return std::vector{ValueType{{DataType::kBool, {}}}}; }

Results InferGetElement(Inference node) {
  ValueType element = node.inputs[0]->full_type();
  element.form.is_optional = false;
  return std::vector{element.form.is_sequence ? element : ElementOf(element)};
}

}  // namespace

void AddContainers(OperatorRegistry& registry) {
  using enum HostAction;
  const auto add = [&](const char* name, HostAction action, int64_t min_inputs, int64_t max_inputs,
                       Results (*infer)(Inference), std::vector<AttributeSchema> attributes = {}) {
    registry.Add({.name = name,
                  .min_inputs = min_inputs,
                  .max_inputs = max_inputs,
                  .attributes = std::move(attributes),
                  .host_action = action,
                  .infer_all = infer});
  };
  add("SequenceConstruct", kSequenceConstruct, 0, kAnyNumber, InferConstruct);
  add("SequenceAt", kSequenceAt, 2, 2, InferAt);
  add("SequenceInsert", kSequenceInsert, 2, 3, InferInsert);
  add("SequenceErase", kSequenceErase, 1, 2, InferErase);
  add("SequenceLength", kSequenceLength, 1, 1, InferLength);
  add("SplitToSequence", kSplitToSequence, 1, 2, InferSplit,
      {{"axis", Dims{0}}, {"keepdims", Dims{1}}});
  add("ConcatFromSequence", kConcatFromSequence, 1, 1, InferConcatenation,
      {{"axis", Dims{0}}, {"new_axis", Dims{0}}});
  add("Optional", kOptional, 0, 1, InferOptional);
  add("OptionalHasElement", kOptionalHasElement, 0, 1, InferHasElement);
  add("OptionalGetElement", kOptionalGetElement, 1, 1, InferGetElement);
}

}  // namespace quern::ops
