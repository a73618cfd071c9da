// Operators that choose, order or place elements.
#include <algorithm>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::Status CheckCondition(const Value& condition) {
  if (condition.type.data_type == DataType::kBool) return absl::OkStatus();
  return InvalidArgument("expected '", condition.name, "' to be bool, got ", condition.type);
}

absl::StatusOr<TensorType> InferSelect(Inference node) {
  ABSL_RETURN_IF_ERROR(CheckCondition(*node.inputs[0]));
  TensorType output;
  ABSL_ASSIGN_OR_RETURN(output.data_type,
                        CommonDataType({node.attributes, node.inputs.subspan(1)}));
  for (const Value* input : node.inputs) {
    ABSL_ASSIGN_OR_RETURN(output.shape, BroadcastShapes(output.shape, input->type.shape));
  }
  return output;
}

std::optional<Tensor> EvaluateSelect(NodeView node) {
  if (!node.InputsAreConstant()) return {};
  const auto element = [&](size_t input, int64_t index) {
    const TensorType& type = node.inputs[input]->type;
    const int64_t bytes = ElementBytes(type.data_type);
    const int64_t offset = Layout::Dense(type.shape).BroadcastTo(node.output.shape).OffsetOf(index);
    return node.inputs[input]->constant->bytes().substr(offset * bytes, bytes);
  };
  std::string bytes;
  for (int64_t i = 0; i < node.output.elements(); ++i)
    bytes += element(element(0, i)[0] != 0 ? 1 : 2, i);
  return *Tensor::FromBytes(node.output, std::move(bytes));
}

// Of a list of one, or kOpen.
absl::StatusOr<int64_t> ReadCount(const Value& list) {
  if (list.type.shape == Dims{kOpen}) return ListLength(list);
  if (list.type.shape != Dims{1})
    return InvalidArgument("expected '", list.name, "' to list one count, got ", list.type);
  if (!list.constant) return kOpen;
  ABSL_ASSIGN_OR_RETURN(const Dims count, list.constant->ToInts());
  if (count[0] < 0) return InvalidArgument("expected a count, got ", count[0]);
  return count[0];
}

absl::StatusOr<TensorType> InferIota(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ReadCount(*node.inputs[0]));
  return TensorType{DataType::kInt64, {count}};
}

absl::StatusOr<TensorType> InferTopIndices(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
  ABSL_ASSIGN_OR_RETURN(const int64_t count, ReadCount(*node.inputs[1]));
  TensorType output{DataType::kInt64, node.input(0).shape};
  if (output.shape[axis] != kOpen && count > output.shape[axis])
    return InvalidArgument("cannot take ", count, " along axis ", axis, " of ", node.input(0));
  output.shape[axis] = count;
  return output;
}

absl::StatusOr<TensorType> InferScatter(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(node));
  const TensorType &data = node.input(0), &indices = node.input(1), &updates = node.input(2);
  bool fits = indices.data_type == DataType::kInt64 && updates.data_type == data.data_type &&
              !data.data_type.quantized() && indices.rank() == data.rank() &&
              Compatible(indices.shape, updates.shape);
  for (int64_t other = 0; fits && other < data.rank(); ++other)
    fits = other == axis || data.shape[other] == kOpen || indices.shape[other] <= data.shape[other];
  if (fits) return data;
  return InvalidArgument("expected int64 indices and updates of one shape that fits ", data,
                         ", got ", indices, " and ", updates);
}

}  // namespace

void AddSelection(OperatorRegistry& registry) {
  registry.Add({.name = "Select",
                .min_inputs = 3,
                .max_inputs = 3,
                .infer = InferSelect,
                .evaluate = EvaluateSelect,
                .preferred_order = PreferredOrder::kShared,
                .takes_epilogue = true,
                .is_elementwise = true,
                .only_copies = true});
  registry.Add({.name = "Iota",
                .first_shape_input = 0,
                .infer = InferIota,
                .evaluate = [](NodeView node) -> std::optional<Tensor> {
                  return Tensor::FromInts(RowMajor(node.output.elements()));
                }});
  registry.Add(
      {.name = "TopIndices",
       .min_inputs = 2,
       .max_inputs = 2,
       .attributes = {{"axis", Dims{-1}},
                      {"order", "LARGEST", {"LARGEST", "SMALLEST"}},
                      {"ties", "FIRST", {"FIRST", "LAST"}},
                      {.name = "nan_wins", .default_value = Dims{0}, .is_later_addition = true}},
       .first_shape_input = 1,
       .infer = InferTopIndices});
  registry.Add({.name = "Scatter",
                .min_inputs = 3,
                .max_inputs = 3,
                .attributes = {{"axis", Dims{0}},
                               {"mode", "REPLACE", {"REPLACE", "ADD", "MUL", "MAX", "MIN"}}},
                .infer = InferScatter});
}

}  // namespace quern::ops
