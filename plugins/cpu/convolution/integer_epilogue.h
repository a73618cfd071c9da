#pragma once

#include <optional>

#include "plugins/cpu/convolution/layer.h"
#include "plugins/sdk/requantization.h"

namespace quern::cpu {

// Turns the exact sums of an 8-bit convolution into its output: int32 plus a bias, what the layer's
// tail makes of that, or for BatchConvBias int8.
class IntegerEpilogue {
 public:
  IntegerEpilogue(const Problem& problem, const Layer& layer);

  // Whether the product may add the bias itself, as it lies.
  bool HasPlainBias() const { return !requantize_ && layer_.epilogue.bias >= 0; }

  // For some channels of `count` pixels from `first` on, counted over the batch. The sums of
  // neighbouring pixels are `stride` apart, and have a plain bias in them.
  void Store(const Call& call, int64_t first, int64_t count, sdk::Range channels, int32_t* sums,
             int64_t stride) const;

 private:
  void Requantize(const Call& call, int64_t n, int64_t y, int64_t x, sdk::Range channels,
                  const int32_t* sums) const;

  const Layer layer_;
  const int64_t output_bytes_;
  // Whether pixels are evenly spaced throughout the output, and their channels contiguous.
  const bool is_one_block_;
  std::optional<sdk::Requantization> requantize_;
};

}  // namespace quern::cpu
