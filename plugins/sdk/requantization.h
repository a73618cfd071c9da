#pragma once

#include <algorithm>
#include <bit>

#include "plugins/sdk/conversion.h"
#include "plugins/sdk/convolution.h"

namespace quern::sdk {

// The epilogue of an int8 BatchConvBias. Every device must round alike, so each operation is a
// separate float32 one in this order: compile it with contraction off.
struct Requantization {
  Requantization(const Problem& problem, const Convolution& c)
      : output_scale(problem.output().scale),
        sum_factor(problem.tensors[c.input_index].scale * problem.tensors[c.filter_index].scale /
                   output_scale),
        bias_factor(c.epilogue.bias < 0 ? 0
                                        : problem.tensors[c.epilogue.bias].scale / output_scale),
        z_factor(c.epilogue.addend < 0 ? 0
                                       : problem.tensors[c.epilogue.addend].scale / output_scale),
        low(c.epilogue.clamp.low == 0 ? 0 : -128),
        hard_swish(c.hard_swish),
        tie_breaker(TieBreaker(RoundsTiesAway(problem.operations[0]))) {}

  constexpr int8_t operator()(int32_t sum, int32_t bias, int8_t z) const {
    float t = sum_factor * static_cast<float>(sum) + bias_factor * static_cast<float>(bias) +
              z_factor * static_cast<float>(z);
    if (hard_swish) {
      const float x = t * output_scale;
      t = x * Clamp{0, 6}(x + 3) / 6 / output_scale;
    }
    // NaN gives the lower bound.
    t = t >= low ? std::min(t, 127.0F) : low;
    t = std::bit_cast<float>(std::bit_cast<uint32_t>(t) | tie_breaker);
    // Adding 1.5 * 2^23 rounds to the nearest integer, and ties to even.
    constexpr float kRounder = 0x1.8p23F;
    return static_cast<int8_t>(t + kRounder - kRounder);
  }

  float output_scale, sum_factor, bias_factor, z_factor, low;
  bool hard_swish;
  uint32_t tie_breaker;
};

}  // namespace quern::sdk
