// Pooling, and convolutions whose groups have one channel or a few, on channels-last images. The
// channels lie across the lanes of a vector.
#pragma once

#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// The first element of one image. Its row y is found at row y & row_mask, so that a few rows can
// stand in for all.
struct WindowInput {
  const float* first;
  int64_t row_mask = -1;
};

// Each computes some columns of output row `y`, which starts at `output`.

struct DepthwiseOperands {
  // [tap][input of the group][channel], with the channels rounded up to whole vectors.
  const float* filter;
  const float* bias;
  // The first element of one image.
  const float* addend;
};
// A group has as many outputs as inputs: one, or a count of 4, 8 or 16 that divides a vector.
void SweepDepthwise(const sdk::Convolution& convolution, const DepthwiseOperands& operands,
                    WindowInput input, float* output, int64_t y, sdk::Range columns);

void SweepPooling(const sdk::Pooling& pooling, WindowInput input, float* output, int64_t y,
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
