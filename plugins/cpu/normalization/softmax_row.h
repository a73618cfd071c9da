#pragma once

#include <cstdint>

namespace quern::cpu {

// output = softmax(input * scale + mask), over contiguous rows. The output may be the input.
struct SoftmaxRow {
  const float* input;
  float* output;
  int64_t count;
  float scale = 1;
  const float* mask = nullptr;
  // Whether the mask is one value for the whole row.
  bool mask_repeats = false;
};

// One NaN among the results makes all of them NaN.
void SoftmaxAlong(const SoftmaxRow& row);
// The same before its division, for a sum of products that is cheaper to divide. Returns the
// divisor, which is at most 1, so that no such sum overflows. Subnormal results are lost.
float ExponentiateAlong(const SoftmaxRow& row);
void ScaleRow(float* row, int64_t count, float factor);

}  // namespace quern::cpu
