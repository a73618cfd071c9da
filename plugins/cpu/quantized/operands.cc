#include "plugins/cpu/quantized/operands.h"

#include "plugins/sdk/stacks.h"

namespace quern::cpu {
namespace {

// A tail numbers the matrices in row-major order.
bool StacksInOrder(const sdk::Tensor& output) {
  int64_t inner = 0;
  for (int64_t axis = output.rank() - 3; axis >= 0; --axis) {
    if (output.shape[axis] == 1) continue;
    if (output.strides[axis] < inner) return false;
    inner = output.strides[axis];
  }
  return true;
}

}  // namespace

ByteOperands::ByteOperands(const Problem& problem) {
  const sdk::Operation& product = problem.operations[0];
  const sdk::Tensor &left = problem.tensors[product.inputs[0]],
                    &right = problem.tensors[product.inputs[1]];
  left_flip_ = left.data_type == QUERN_INT8 ? 0x80 : 0;
  right_flip_ = right.data_type == QUERN_UINT8 ? 0x80 : 0;
  fixed_left_zero_ = left.zero_point + left_flip_;
  fixed_right_zero_ = right.zero_point - right_flip_;
  const auto stride = [&](int64_t list) {
    return problem.tensors[list].rank() == 0 ? 0 : problem.tensors[list].strides[0];
  };
  if (product.inputs.size() < 4) return;
  left_zero_ = product.inputs[2];
  right_zero_ = product.inputs[3];
  right_zero_stride_ = stride(right_zero_);
  if (product.inputs.size() < 6) return;
  left_scale_ = product.inputs[4];
  right_scale_ = product.inputs[5];
  right_scale_stride_ = stride(right_scale_);
}

void ByteOperands::RightZeros(const Call& call, sdk::Range columns, int32_t* zeros) const {
  const uint8_t* stored = call.tensor<uint8_t>(right_zero_);
  const ByteOperands own = *this;
  for (int64_t c = columns.begin; c < columns.end; ++c)
    *zeros++ = stored ? own.Right(stored[c * own.right_zero_stride_]) : own.fixed_right_zero_;
}

void ByteOperands::Factors(const Call& call, sdk::Range columns, float* factors) const {
  const float left = *call.tensor(left_scale_), *right = call.tensor(right_scale_);
  for (int64_t c = columns.begin; c < columns.end; ++c)
    *factors++ = left * right[c * right_scale_stride_];
}

std::optional<BlockOperands> BlockOperands::Parse(const Problem& problem) {
  const sdk::Operation& product = problem.operations[0];
  if (!product.Is("BlockMatMul", {"bits", "block_size", "depth", "left", "packed"})) return {};
  return BlockOperands{
      .weights = problem.tensors[kWeights],
      .scales = problem.tensors[kScales],
      .zeros =
          product.inputs.size() > kZeros ? std::optional(problem.tensors[kZeros]) : std::nullopt,
      .depth = product.Int("depth"),
      .bits = product.Int("bits"),
      .block_terms = std::min(product.Int("block_size"), RoundUp(product.Int("depth"), 8)),
      .packed = product.Int("packed") != 0,
      .rounds_left = product.Text("left") == "INT8"};
}

float BlockOperands::Zero(const Call& call, int64_t column, int64_t block) const {
  if (!zeros) return static_cast<float>(1 << (bits - 1));
  if (zeros->is_float())
    return call.tensor(kZeros)[column * zeros->strides[0] + block * zeros->strides[1]];
  return static_cast<float>(Field(call.tensor<uint8_t>(kZeros), *zeros, column, block));
}

Problem WithPlainProduct(Problem problem) {
  sdk::Operation& product = problem.operations[0];
  product.name = product.name == "IntegerConvolution" ? "Convolution" : "MatMul";
  product.inputs.resize(2);
  return problem;
}

Problem WithPlainProduct(Problem problem, const BlockOperands& operands) {
  problem.operations[0].attributes.clear();
  sdk::Tensor& right = problem.tensors[BlockOperands::kWeights];
  right.shape = {operands.depth, operands.weights.shape[0]};
  return WithPlainProduct(std::move(problem));
}

std::optional<Layer> ParseProductAsLayer(Problem problem) {
  std::optional<MatrixProduct> product = MatrixProduct::Parse(problem);
  if (!product || !StacksInOrder(product->output.tensor)) return {};
  problem.operations.resize(1);
  std::optional<sdk::Convolution> layer = sdk::Convolution::FromMatMul(problem);
  const sdk::StridedLoop stacks = sdk::Stacks::Of(*product);
  if (!layer || stacks.axes().size() > 1) return {};
  layer->epilogue = product->epilogue;
  layer->addend = layer->output;
  layer->addend.batch_stride = stacks.row().strides[sdk::Stacks::kAddend];
  layer->addend.pixel_stride = product->addend.row_stride;
  layer->addend.channel_stride = product->addend.column_stride;
  return Layer{*layer, std::move(product->tail)};
}

std::optional<Layer> ParseByteLayer(const Problem& problem) {
  const std::string& name = problem.operations[0].name;
  if (name == "IntegerMatMul") return ParseProductAsLayer(WithPlainProduct(problem));
  if (name == "IntegerConvolution") return ParseLayer(WithPlainProduct(problem));
  if (problem.tensors[0].is_float()) return {};
  if (name == "MatMul") return ParseProductAsLayer(problem);
  return name == "Convolution" ? ParseLayer(problem) : std::nullopt;
}

}  // namespace quern::cpu
