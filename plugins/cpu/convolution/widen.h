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

}  // namespace quern::cpu
