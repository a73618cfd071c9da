#pragma once

#include "plugins/cuda/common/candidate.h"

namespace quern::cuda {

// A product or a convolution of 8-bit tensors, with zero points from its inputs or else from its
// types.
struct ByteProduct {
  // Empty for any other problem.
  static std::optional<ByteProduct> Parse(const Problem& problem);

  // The same with a plain MatMul or Convolution, for the sake of their parsers.
  Problem plain;
  // Among the problem's tensors, or -1.
  int64_t left_zero = -1, right_zero = -1, left_scale = -1, right_scale = -1, bias = -1;
};

}  // namespace quern::cuda
