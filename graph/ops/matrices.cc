// Operators that update a matrix step by step.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> InferDeterminant(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type, CommonFloatType(node));
  const Dims& shape = node.input(0).shape;
  if (shape.size() < 2 || !Compatible(shape.back(), shape[shape.size() - 2]))
    return InvalidArgument("expected square matrices, got ", node.input(0));
  return TensorType{type, {shape.begin(), shape.end() - 2}};
}

absl::StatusOr<std::vector<ValueType>> InferLinearAttention(Inference node) {
  ABSL_ASSIGN_OR_RETURN(const DataType type, CommonDataType(node));
  const Dims &queries = node.input(0).shape, &values = node.input(2).shape;
  if (type != DataType::kFloat32 || queries.size() != 5 || values.size() != 4) {
    return InvalidArgument("expected float32 queries [N, T, H, G, D] and values [N, T, H, W], got ",
                           node.input(0), " and ", node.input(2));
  }
  const int64_t batch = queries[0], steps = queries[1], heads = queries[2], depth = queries[4],
                width = values[3];
  const Dims expected[] = {queries,
                           {batch, steps, heads, depth},
                           {batch, steps, heads, width},
                           {batch, heads, depth, width},
                           {batch, steps, heads, depth},
                           {batch, steps, heads}};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (Compatible(node.input(i).shape, expected[i])) continue;
    return InvalidArgument("expected '", node.inputs[i]->name, "' to have shape ",
                           ToString(expected[i]), ", got ", ToString(node.input(i).shape));
  }
  return std::vector<ValueType>{{{type, {batch, steps, heads, queries[3], width}}},
                                {{type, expected[3]}}};
}

}  // namespace

void AddMatrices(OperatorRegistry& registry) {
  registry.Add({.name = "Determinant", .infer = InferDeterminant});
  registry.Add({.name = "LinearAttention",
                .min_inputs = 5,
                .max_inputs = 6,
                .infer_all = InferLinearAttention,
                .flops = [](NodeView node) {
                  const auto size = [&](size_t input) {
                    return static_cast<double>(node.inputs[input]->type.elements());
                  };
                  return (2 * size(0) + (node.inputs.size() == 6 ? 5 : 3) * size(1)) *
                         static_cast<double>(node.output.shape.back());
                }});
}

}  // namespace quern::ops
