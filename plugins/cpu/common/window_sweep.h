// Depthwise convolution and pooling, which treat each channel alone, on channels-last images.
#pragma once

#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// Each computes part of output row `y` of one image. The pointers are to the image's first element.

struct DepthwiseRow {
  const float* input;
  // [tap][channel], with the channels rounded up to whole vectors.
  const float* filter;
  const float* bias;
  const float* addend;
  float* output;
};
void SweepDepthwise(const sdk::Convolution& convolution, const DepthwiseRow& row, int64_t y,
                    sdk::Range columns);

void SweepPooling(const sdk::Pooling& pooling, const float* input, float* output, int64_t y,
                  sdk::Range columns);

// Calls body(n, y, columns) in parallel over an output. Long rows are cut up, as in audio.
template <typename Call, typename Body>
void ForEachOutputRow(const Call& call, const sdk::Image& output, Body body) {
  constexpr int64_t kMaxColumns = 256;
  const int64_t pieces = sdk::CeilDiv(output.width, kMaxColumns);
  call.ParallelFor(output.batch * output.height * pieces, [&](int64_t task, int64_t) {
    const int64_t row = task / pieces, begin = task % pieces * kMaxColumns;
    body(row / output.height, row % output.height,
         sdk::Range{begin, std::min(begin + kMaxColumns, output.width)});
  });
}

}  // namespace quern::cpu
