#pragma once

#include "plugins/cuda/common/launch.cuh"
#include "plugins/cuda/quantized/byte_product.h"

namespace quern::cuda {

// One operand of a ByteProduct as int8, which for uint8 takes flipping the top bit.
class SignedBytes {
 public:
  SignedBytes(const Call& call, const Problem& problem, int64_t index, int64_t zero_index)
      : bytes_(call.tensor<uint8_t>(index)),
        zeros_(call.tensor<uint8_t>(zero_index)),
        flip_(problem.tensors[index].data_type == QUERN_UINT8 ? 0x80 : 0),
        fixed_zero_(problem.tensors[index].zero_point - flip_),
        zero_stride_(ListStride(problem, zero_index)) {}

  // 0 for a scalar, or for a tensor that is absent.
  static int64_t ListStride(const Problem& problem, int64_t index) {
    return index < 0 || problem.tensors[index].rank() == 0 ? 0 : problem.tensors[index].strides[0];
  }

  __device__ int operator[](int64_t offset) const { return Signed(bytes_[offset]); }
  __device__ int Zero(int column = 0) const {
    return zeros_ != nullptr ? Signed(zeros_[column * zero_stride_]) : fixed_zero_;
  }

 private:
  __device__ int Signed(uint8_t stored) const { return static_cast<int8_t>(stored ^ flip_); }

  const uint8_t *bytes_, *zeros_;
  int flip_, fixed_zero_;
  int64_t zero_stride_;
};

// A ByteProduct with its pointers.
struct ByteTerms {
  ByteTerms(const Call& call, const ByteProduct& p)
      : left(call, p.plain, 0, p.left_zero),
        right(call, p.plain, 1, p.right_zero),
        bias(call.tensor<int32_t>(p.bias)),
        left_scale(call.tensor(p.left_scale)),
        right_scales(call.tensor(p.right_scale)),
        scale_stride(SignedBytes::ListStride(p.plain, p.right_scale)),
        output(call.tensor<void>(static_cast<int64_t>(p.plain.input_count))) {}

  // Sums wrap, as on the CPU.
  __device__ void Store(int64_t offset, int column, uint32_t sum) const {
    const auto whole = static_cast<int32_t>(sum + (bias != nullptr ? bias[column] : 0));
    if (left_scale == nullptr) {
      static_cast<int32_t*>(output)[offset] = whole;
    } else {
      static_cast<float*>(output)[offset] =
          static_cast<float>(whole) * (*left_scale * right_scales[column * scale_stride]);
    }
  }

  SignedBytes left, right;
  const int32_t* bias;
  const float *left_scale, *right_scales;
  int64_t scale_stride;
  void* output;
};

}  // namespace quern::cuda
