// What the operands of quantized products stand for.
#pragma once

#include <cstdlib>
#include <optional>

#include "plugins/cpu/convolution/layer.h"
#include "plugins/cpu/matmul/product.h"

namespace quern::cpu {

// The zero points and scales of an 8-bit product, from its inputs or else from its types. Its left
// operand is read as uint8 and its right one as int8, which takes flipping the other type's top
// bit.
class ByteOperands {
 public:
  explicit ByteOperands(const Problem& problem);

  uint8_t left_flip() const { return left_flip_; }
  uint8_t right_flip() const { return right_flip_; }
  int32_t Left(uint8_t stored) const { return stored ^ left_flip_; }
  int32_t Right(uint8_t stored) const { return static_cast<int8_t>(stored ^ right_flip_); }

  int32_t LeftZero(const Call& call) const {
    return left_zero_ < 0 ? fixed_left_zero_ : Left(*call.tensor<uint8_t>(left_zero_));
  }
  void RightZeros(const Call& call, sdk::Range columns, int32_t* zeros) const;

  // Weights gather around their zero point. Quantizers put that of int8 in the middle of the range,
  // and that of uint8 anywhere.
  bool HasCentredWeights() const {
    constexpr int32_t kNear = 16;
    return right_zero_ < 0 ? std::abs(fixed_right_zero_) <= kNear : right_flip_ == 0;
  }

  // Whether the sums become floats, each multiplied by its column's factor.
  bool scales() const { return left_scale_ >= 0; }
  void Factors(const Call& call, sdk::Range columns, float* factors) const;

 private:
  uint8_t left_flip_, right_flip_;
  int32_t fixed_left_zero_, fixed_right_zero_;
  // Among the problem's tensors, or -1.
  int64_t left_zero_ = -1, right_zero_ = -1, left_scale_ = -1, right_scale_ = -1;
  int64_t right_zero_stride_ = 0, right_scale_stride_ = 0;
};

// The weights of a BlockMatMul.
struct BlockOperands {
  // Empty for any other problem.
  static std::optional<BlockOperands> Parse(const Problem& problem);

  // A weight is (Code - Zero) * Scale.
  uint32_t Code(const Call& call, int64_t column, int64_t term) const {
    return Field(call.tensor<uint8_t>(kWeights), weights, column, term);
  }
  float Zero(const Call& call, int64_t column, int64_t block) const;
  float Scale(const Call& call, int64_t column, int64_t block) const {
    return call.tensor(kScales)[column * scales.strides[0] + block * scales.strides[1]];
  }

  // The problem's tensors.
  static constexpr int64_t kLeft = 0, kWeights = 1, kScales = 2, kZeros = 3;

  sdk::Tensor weights, scales;
  std::optional<sdk::Tensor> zeros;
  int64_t depth, bits, block_terms;
  bool packed, rounds_left;

 private:
  uint32_t Field(const uint8_t* first, const sdk::Tensor& tensor, int64_t row,
                 int64_t index) const {
    const int64_t bit = index * (packed ? bits : 8);
    const uint32_t byte = first[row * tensor.strides[0] + (bit >> 3) * tensor.strides[1]];
    const uint32_t sign = tensor.data_type == QUERN_INT8 ? 1U << (bits - 1) : 0;
    return ((byte >> (bit & 7)) ^ sign) & ((1U << bits) - 1);
  }
};

// These two give the problem with a plain MatMul or Convolution in place of its first operation,
// for the sake of the parsers of those.
Problem WithPlainProduct(Problem problem);
Problem WithPlainProduct(Problem problem, const BlockOperands& operands);

// A MatMul with all that follows it, as a 1x1 filter over its rows. Empty unless its matrices are
// evenly spaced.
std::optional<Layer> ParseProductAsLayer(Problem problem);

// Any matrix product or convolution of bytes, but for a transposed one. Empty for other problems.
std::optional<Layer> ParseByteLayer(const Problem& problem);

}  // namespace quern::cpu
