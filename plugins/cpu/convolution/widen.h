#pragma once

#include "plugins/sdk/problem.h"

namespace quern::cpu {

// Reads an int8 or a uint8, less its zero point.
struct Widener {
  explicit Widener(const sdk::Tensor& tensor)
      : flip(tensor.data_type == QUERN_INT8 ? 0x80 : 0), shift(tensor.zero_point + flip) {}
  int16_t operator()(uint8_t stored) const { return static_cast<int16_t>((stored ^ flip) - shift); }

  int flip, shift;
};

void Widen(Widener widener, const uint8_t* from, int64_t count, int16_t* to);

// For dense rows of whole numbers, which may be converted in place. `bias` has a row, or is null.
void ToIntegers(const float* sums, int64_t rows, int64_t count, const int32_t* bias, int32_t* to,
                int64_t row_stride);

}  // namespace quern::cpu
