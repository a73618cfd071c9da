// The parts of trees and support vector machines that no formula gives.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

// Kernels check what the tables hold.
absl::StatusOr<TensorType> InferTreeEnsemble(Inference node) {
  const TensorType& rows = node.input(0);
  const DataType real = rows.data_type;
  if (rows.rank() != 2 || (real != DataType::kFloat32 && real != DataType::kFloat64))
    return InvalidArgument("expected a matrix of float32 or float64, got ", rows);
  const auto length = [&](size_t input) {
    return node.input(input).rank() > 0 ? node.input(input).shape[0] : kOpen;
  };
  const TensorType tables[] = {{DataType::kInt32, {kOpen}},
                               {DataType::kInt32, {kOpen, 4}},
                               {real, {length(2)}},
                               {DataType::kInt32, {kOpen, 2}},
                               {real, {length(4)}}};
  for (size_t i = 1; const TensorType& expected : tables) {
    const Value& table = *node.inputs[i++];
    if (table.type.data_type != expected.data_type || !Compatible(table.type.shape, expected.shape))
      return InvalidArgument("expected '", table.name, "' to be ", expected, ", got ", table.type);
  }
  const int64_t targets = node.attributes.Int("targets");
  if (targets < 1) return InvalidArgument("expected at least one target, got ", targets);
  return TensorType{real, {rows.shape[0], targets}};
}

absl::StatusOr<TensorType> InferCouplePairs(Inference node) {
  const TensorType& pairs = node.input(0);
  const int64_t classes = node.attributes.Int("classes");
  if (classes < 2 || classes > kMaxExtent || pairs.data_type != DataType::kFloat32 ||
      !Compatible(pairs.shape, Dims{kOpen, classes * (classes - 1) / 2})) {
    return InvalidArgument("expected float32 with a column for each pair of ", classes,
                           " classes, got ", pairs);
  }
  return TensorType{DataType::kFloat32, {pairs.shape[0], classes}};
}

}  // namespace

void AddLearners(OperatorRegistry& registry) {
  registry.Add({.name = "TreeEnsemble",
                .min_inputs = 6,
                .max_inputs = 6,
                .attributes = {{"mode", "SUM", {"SUM", "MIN", "MAX"}}, {"targets", Dims{1}}},
                .infer = InferTreeEnsemble});
  registry.Add(
      {.name = "CouplePairs", .attributes = {{"classes", Dims{2}}}, .infer = InferCouplePairs});
}

}  // namespace quern::ops
