// Operators that find equal elements.
#include "graph/ops/families.h"

namespace quern::ops {
namespace {

absl::StatusOr<TensorType> InferFindKey(Inference node) {
  const TensorType &wanted = node.input(0), &keys = node.input(1);
  if (wanted.data_type == DataType::kInt64 && keys.data_type == DataType::kInt64 &&
      keys.rank() == 1) {
    return wanted;
  }
  return InvalidArgument("expected int64 and a vector of int64 keys, got ", wanted, " and ", keys);
}

absl::StatusOr<TensorType> InferGroupRows(Inference node) {
  const TensorType& rows = node.input(0);
  if (rows.rank() != 2) return InvalidArgument("expected a matrix, got ", rows);
  return TensorType{DataType::kInt64, {rows.shape[0]}};
}

// Kernels check what the tables hold.
absl::StatusOr<TensorType> InferCountNgrams(Inference node) {
  const int64_t nodes = node.input(1).rank() == 1 ? node.input(1).shape[0] : kOpen;
  const TensorType types[] = {{DataType::kInt64, {kOpen, kOpen}},
                              {DataType::kInt64, {nodes}},
                              {DataType::kInt64, {nodes, 3}},
                              {DataType::kFloat32, {nodes}}};
  for (size_t i = 0; const TensorType& expected : types) {
    const Value& input = *node.inputs[i++];
    if (input.type.data_type != expected.data_type || !Compatible(input.type.shape, expected.shape))
      return InvalidArgument("expected '", input.name, "' to be ", expected, ", got ", input.type);
  }
  const int64_t columns = node.attributes.Int("columns"), skips = node.attributes.Int("skips");
  if (columns < 1 || skips < 0)
    return InvalidArgument("cannot count into ", columns, " columns with ", skips, " skips");
  return TensorType{DataType::kFloat32, {node.input(0).shape[0], columns}};
}

}  // namespace

void AddKeys(OperatorRegistry& registry) {
  registry.Add({.name = "CountNgrams",
                .min_inputs = 4,
                .max_inputs = 4,
                .attributes = {{"columns", Dims{1}},
                               {"skips", Dims{0}},
                               {"mode", "ADD", {"ADD", "REPLACE"}}},
                .infer = InferCountNgrams});
  registry.Add({.name = "FindKey", .min_inputs = 2, .max_inputs = 2, .infer = InferFindKey});
  registry.Add({.name = "GroupRows",
                .attributes = {{"order", "ASCENDING", {"ASCENDING", "APPEARANCE"}}},
                .infer = InferGroupRows});
}

}  // namespace quern::ops
