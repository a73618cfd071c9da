// Operators that pick elements or put tensors together. Shape arithmetic is made of these.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> InferShape(Inference node) {
  return TensorType{DataType::kInt64, {node.input(0).rank()}};
}

std::optional<Tensor> EvaluateShape(NodeView node) {
  const Dims& shape = node.inputs[0]->type.shape;
  if (!IsStatic(shape)) return {};
  return Tensor::FromInts(shape);
}

absl::StatusOr<TensorType> InferGather(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
  const TensorType& indices = node.input(1);
  if (indices.data_type != DataType::kInt32 && indices.data_type != DataType::kInt64) {
    return InvalidArgument("expected int32 or int64 indices, got ", indices);
  }
  TensorType output = node.input(0);
  const int64_t extent = output.shape[axis];
  if (const std::optional<Tensor>& known = node.inputs[1]->constant; known && extent != kOpen) {
    const Dims positions = *known->ToInts();
    for (int64_t index : positions) {
      if (index >= -extent && index < extent) continue;
      return InvalidArgument("index ", index, " is out of range for an axis of ", extent);
    }
  }
  if (extent == 0 && indices.elements() > 0)
    return InvalidArgument("cannot gather from ", node.input(0));
  output.shape.insert(output.shape.erase(output.shape.begin() + axis), indices.shape.begin(),
                      indices.shape.end());
  return output;
}

std::optional<Tensor> EvaluateGather(NodeView node) {
  const Value &list = *node.inputs[0], &indices = *node.inputs[1];
  if (!list.constant || !indices.constant || list.type.rank() != 1 || list.type.elements() == 0)
    return {};
  const int64_t length = list.type.shape[0], element_bytes = ElementBytes(list.type.data_type);
  const Dims positions = *indices.constant->ToInts();
  std::string bytes;
  for (int64_t index : positions) {
    bytes.append(list.constant->bytes(), (index + length) % length * element_bytes, element_bytes);
  }
  return *Tensor::FromBytes(node.output, std::move(bytes));
}

absl::StatusOr<TensorType> InferConcat(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
  ABSL_RETURN_IF_ERROR(CommonDataType(node).status());
  TensorType output = node.input(0);
  output.shape[axis] = kOpen;
  int64_t total = 0;
  for (const Value* input : node.inputs) {
    const Dims& shape = input->type.shape;
    if (!Compatible(shape, output.shape)) {
      return InvalidArgument("expected '", input->name, "' to have shape ", ToString(output.shape),
                             ", got ", ToString(shape));
    }
    for (int64_t other = 0; other < output.rank(); ++other) {
      if (other != axis && shape[other] != kOpen) output.shape[other] = shape[other];
    }
    total = total == kOpen || shape[axis] == kOpen ? kOpen : total + shape[axis];
  }
  output.shape[axis] = total;
  return output;
}

std::vector<Layout> ConcatParts(NodeView node, const Layout& output) {
  const int64_t axis = node.attributes.Int("axis");
  std::vector<Layout> parts;
  int64_t begin = 0;
  for (const Value* input : node.inputs) {
    parts.push_back(output.Sliced(axis, begin, input->type.shape[axis]));
    begin += input->type.shape[axis];
  }
  return parts;
}

}  // namespace

void AddIndexing(OperatorRegistry& registry) {
  registry.Add(
      {.name = "Shape", .reads_only_shape = true, .infer = InferShape, .evaluate = EvaluateShape});
  registry.Add({
      .name = "Gather",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{"axis", Dims{0}}},
      .infer = InferGather,
      .evaluate = EvaluateGather,
      .picks_elements = true,
      .only_copies = true,
  });
  registry.Add({
      .name = "Concat",
      .max_inputs = kAnyNumber,
      .attributes = {{"axis", Dims{0}}},
      .infer = InferConcat,
      .parts = ConcatParts,
      .preferred_order = PreferredOrder::kShared,
  });
}

}  // namespace quern::ops
