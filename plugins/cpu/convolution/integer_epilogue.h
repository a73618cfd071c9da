#pragma once

#include <optional>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/requantization.h"

namespace quern::cpu {

// Turns the exact sums of an 8-bit convolution into its output: int32 plus a bias, or for
// BatchConvBias int8.
class IntegerEpilogue {
 public:
  IntegerEpilogue(const Problem& problem, const sdk::Convolution& convolution) : c_(convolution) {
    if (c_.output.blocked) requantize_.emplace(problem, c_);
  }

  // For neighbouring channels of one pixel.
  void Store(const Call& call, int64_t n, int64_t y, int64_t x, int64_t first_channel,
             std::span<const int32_t> sums) const {
    const int32_t* bias = call.tensor<int32_t>(c_.epilogue.bias);
    const int8_t* z = call.tensor<int8_t>(c_.epilogue.addend);
    const int64_t bias_pixel = c_.bias.Offset(n, y, x), z_pixel = c_.addend.Offset(n, y, x);
    const int64_t pixel = c_.output.Offset(n, y, x);
    for (int64_t i = 0, channel = first_channel; i < std::ssize(sums); ++i, ++channel) {
      const int32_t shift = bias ? bias[bias_pixel + c_.bias.ChannelOffset(channel)] : 0;
      const int64_t offset = pixel + c_.output.ChannelOffset(channel);
      if (requantize_) {
        call.tensor<int8_t>(c_.output_index)[offset] =
            (*requantize_)(sums[i], shift, z ? z[z_pixel + c_.addend.ChannelOffset(channel)] : 0);
      } else {
        call.tensor<int32_t>(c_.output_index)[offset] =
            static_cast<int32_t>(int64_t{sums[i]} + shift);
      }
    }
  }

 private:
  const sdk::Convolution c_;
  std::optional<sdk::Requantization> requantize_;
};

}  // namespace quern::cpu
