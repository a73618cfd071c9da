// Quantization whose scales and zero points are tensors, and so cannot be part of a type.
#include <algorithm>

#include "graph/ops/families.h"

namespace quern::ops {
namespace {

bool IsPlainByte(DataType type) { return type == DataType::kInt8 || type == DataType::kUint8; }

absl::Status CheckParameter(const Value& given, DataType type, const Dims& shape) {
  if (given.type.data_type == type && Compatible(given.type.shape, shape)) return absl::OkStatus();
  return InvalidArgument("expected '", given.name, "' to be ", TensorType{type, shape}, ", got ",
                         given.type);
}

// The first is a scalar, and the second a scalar or a list for the output's columns.
absl::Status CheckParameterPair(std::span<const Value* const> pair, DataType left, DataType right,
                                int64_t columns) {
  ABSL_RETURN_IF_ERROR(CheckParameter(*pair[0], left, {}));
  return CheckParameter(*pair[1], right, pair[1]->type.rank() == 0 ? Dims() : Dims{columns});
}

absl::StatusOr<std::vector<ValueType>> InferDynamicQuantize(Inference node) {
  if (node.input(0).data_type != DataType::kFloat32)
    return InvalidArgument("expected float32, got ", node.input(0));
  return std::vector<ValueType>{{{DataType::kUint8, node.input(0).shape}},
                                {{DataType::kFloat32, {}}},
                                {{DataType::kUint8, {}}}};
}

// A MatMul or a Convolution that takes its zero points as inputs, and up to `max_inputs` in all.
Operator WithZeroPointInputs(Operator op, int64_t max_inputs, bool has_channels) {
  op.name = "Integer" + op.name;
  op.min_inputs = 4;
  op.max_inputs = max_inputs;
  op.expand = nullptr;
  op.float16_use = Operator().float16_use;
  std::erase_if(op.attributes, [](const AttributeSchema& own) { return own.only_for_expansion; });
  op.infer = [plain = op.infer, has_channels](Inference node) -> absl::StatusOr<TensorType> {
    const TensorType &left = node.input(0), &right = node.input(1);
    if (!IsPlainByte(left.data_type) || !IsPlainByte(right.data_type))
      return InvalidArgument("expected int8 or uint8 operands, got ", left, " and ", right);
    if (node.inputs.size() == 5) return InvalidArgument("expected both scales or neither");
    if (has_channels && left.rank() > 4)
      return InvalidArgument("expected one or two spatial axes, got ", left);
    const Value signed_left{node.inputs[0]->name, {DataType::kInt8, left.shape}},
        signed_right{node.inputs[1]->name, {DataType::kInt8, right.shape}};
    const Value* const operands[] = {&signed_left, &signed_right};
    ABSL_ASSIGN_OR_RETURN(TensorType sums, plain({node.attributes, operands}));
    const int64_t columns = has_channels ? sums.shape[1] : sums.shape.back();
    ABSL_RETURN_IF_ERROR(
        CheckParameterPair(node.inputs.subspan(2), left.data_type, right.data_type, columns));
    if (node.inputs.size() == 4) return sums;
    sums.data_type = DataType::kFloat32;
    ABSL_RETURN_IF_ERROR(
        CheckParameterPair(node.inputs.subspan(4), sums.data_type, sums.data_type, columns));
    return sums;
  };
  return op;
}

absl::StatusOr<TensorType> InferBlockMatMul(Inference node) {
  // An int32 holds the sum of a block this long.
  constexpr int64_t kMaxIntegerBlock = 1 << 16;
  const int64_t depth = node.attributes.Int("depth"), bits = node.attributes.Int("bits"),
                block = node.attributes.Int("block_size");
  const int64_t max_block = node.attributes.Text("left") == "INT8" ? kMaxIntegerBlock : kMaxExtent;
  if (bits != 2 && bits != 4 && bits != 8)
    return InvalidArgument("expected 2, 4 or 8 bits, got ", bits);
  if (block < 8 || block % 8 != 0 || block > max_block)
    return InvalidArgument("expected blocks of a multiple of 8, up to ", max_block, ", got ",
                           block);
  const TensorType &left = node.input(0), &weights = node.input(1);
  if (depth < 1 || depth > kMaxExtent || left.data_type != DataType::kFloat32 || left.rank() < 2 ||
      !Compatible(left.shape.back(), depth)) {
    return InvalidArgument("expected float32 rows of a positive depth, ", depth, ", got ", left);
  }
  if (!IsPlainByte(weights.data_type) || weights.rank() != 2)
    return InvalidArgument("expected a matrix of int8 or uint8 weights, got ", weights);
  const bool packed = node.attributes.Int("packed") != 0;
  const int64_t columns = weights.shape[0], blocks = (depth + block - 1) / block;
  ABSL_RETURN_IF_ERROR(CheckParameter(*node.inputs[1], weights.data_type,
                                      {columns, packed ? blocks * block * bits / 8 : depth}));
  ABSL_RETURN_IF_ERROR(CheckParameter(*node.inputs[2], DataType::kFloat32, {columns, blocks}));
  if (node.inputs.size() > 3) {
    const bool is_real = IsFloat(node.input(3).data_type);
    ABSL_RETURN_IF_ERROR(
        CheckParameter(*node.inputs[3], is_real ? DataType::kFloat32 : weights.data_type,
                       {columns, packed && !is_real ? (blocks * bits + 7) / 8 : blocks}));
  }
  TensorType output = left;
  output.shape.back() = columns;
  return output;
}

}  // namespace

void AddQuantized(OperatorRegistry& registry) {
  const Operator product = *registry.Find("MatMul");
  registry.Add({
      .name = "DynamicQuantize",
      .infer_all = InferDynamicQuantize,
      .preferred_order = PreferredOrder::kShared,
  });
  registry.Add(WithZeroPointInputs(product, 6, /*has_channels=*/false));
  registry.Add(WithZeroPointInputs(*registry.Find("Convolution"), 4, /*has_channels=*/true));
  registry.Add({
      .name = "BlockMatMul",
      .min_inputs = 3,
      .max_inputs = 4,
      .attributes = {{"depth", Dims{0}},
                     {"bits", Dims{4}},
                     {"block_size", Dims{32}},
                     {"packed", Dims{1}},
                     {"left", "FLOAT32", {"FLOAT32", "INT8"}}},
      .infer = InferBlockMatMul,
      .takes_epilogue = true,
      .flops = product.flops,
  });
}

}  // namespace quern::ops
