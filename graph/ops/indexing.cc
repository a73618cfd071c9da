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

// Returns the axis.
absl::StatusOr<int64_t> CheckGatheredIndices(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
  const TensorType& indices = node.input(1);
  if (indices.data_type != DataType::kInt32 && indices.data_type != DataType::kInt64) {
    return InvalidArgument("expected int32 or int64 indices, got ", indices);
  }
  const int64_t extent = node.input(0).shape[axis];
  if (const std::optional<Tensor>& known = node.inputs[1]->constant; known && extent != kOpen) {
    const Dims positions = *known->ToInts();
    for (int64_t index : positions) {
      if (index >= -extent && index < extent) continue;
      return InvalidArgument("index ", index, " is out of range for an axis of ", extent);
    }
  }
  if (extent == 0 && indices.elements() > 0)
    return InvalidArgument("cannot gather from ", node.input(0));
  return axis;
}

absl::StatusOr<TensorType> InferGatherElements(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, CheckGatheredIndices(node));
  const TensorType &data = node.input(0), &indices = node.input(1);
  if (indices.rank() != data.rank())
    return InvalidArgument("expected indices of rank ", data.rank(), ", got ", indices);
  for (int64_t other = 0; other < data.rank(); ++other) {
    if (other != axis && data.shape[other] != kOpen && indices.shape[other] > data.shape[other])
      return InvalidArgument("indices ", indices, " are out of range for ", data);
  }
  return TensorType{data.data_type, indices.shape};
}

absl::StatusOr<TensorType> InferGather(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, CheckGatheredIndices(node));
  const TensorType& indices = node.input(1);
  TensorType output = node.input(0);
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

// The inputs are the table, the indices, where each bag starts and ends, and the number of bags.
absl::StatusOr<TensorType> InferReduceBags(Inference node) {
  const TensorType &table = node.input(0), &indices = node.input(1);
  if (!IsFloat(table.data_type) || table.rank() != 2 || indices.rank() != 1 ||
      (indices.data_type != DataType::kInt32 && indices.data_type != DataType::kInt64)) {
    return InvalidArgument("expected a matrix of floats and a list of int32 or int64, got ", table,
                           " and ", indices);
  }
  if (node.input(4).data_type != DataType::kInt64 || node.input(4).elements() != 1)
    return InvalidArgument("expected one int64 count, got ", node.input(4));
  const std::optional<Tensor>& known = node.inputs[4]->constant;
  const int64_t count = known ? std::max<int64_t>(known->values<int64_t>()[0], 0) : kOpen;
  for (const TensorType& bounds : {node.input(2), node.input(3)}) {
    if (bounds.data_type != DataType::kInt64 || bounds.rank() != 1)
      return InvalidArgument("expected int64 lists of starts and ends, got ", bounds);
    if (bounds.shape[0] != kOpen && bounds.shape[0] < count)
      return InvalidArgument("expected the bounds of ", count, " bags, got ", bounds);
  }
  return TensorType{table.data_type, {count, table.shape[1]}};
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
      .name = "GatherElements",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{"axis", Dims{0}}},
      .infer = InferGatherElements,
      // On a list, it is the same as Gather.
      .evaluate = EvaluateGather,
      .picks_elements = true,
      .only_copies = true,
  });
  registry.Add({
      .name = "ReduceBags",
      .min_inputs = 5,
      .max_inputs = 5,
      .attributes = {{"mode", "SUM", {"SUM", "MEAN", "MAX"}}},
      .first_shape_input = 4,
      .infer = InferReduceBags,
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
