#pragma once

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/dot.h"
#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// Stores sum(n, y, x, channel), after the epilogue, for each element of the output.
template <typename Sum>
void ComputeEachOutput(const sdk::Convolution& c, const Call& call, Sum sum) {
  const float *bias = call.tensor(c.epilogue.bias), *addend = call.tensor(c.epilogue.addend);
  float* output = call.tensor(c.output_index);
  // Small tasks let a request interrupt the tuner's check soon.
  call.ParallelFor(
      c.output.batch * c.output.channels * c.output.height, [&](int64_t task, int64_t) {
        const int64_t y = task % c.output.height, plane = task / c.output.height;
        const int64_t n = plane / c.output.channels, channel = plane % c.output.channels;
        for (int64_t x = 0; x < c.output.width; ++x) {
          double value = sum(n, y, x, channel);
          if (bias != nullptr) value += bias[channel];
          if (addend != nullptr) value += addend[c.addend.Offset(n, y, x, channel)];
          output[c.output.Offset(n, y, x, channel)] = static_cast<float>(c.epilogue.clamp(value));
        }
      });
}

}  // namespace quern::cpu
