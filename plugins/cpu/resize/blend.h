#pragma once

#include <span>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/resampling.h"

namespace quern::cpu {

// For int8 or uint8: output[i] is the weighted sum of input[tap.offset + i], rounded around the
// zero point. It works in double precision, as the naive algorithm does, so that ties fall alike.
void BlendBytes(const sdk::Tensor& type, const void* input,
                std::span<const sdk::Resampling::Tap> taps, void* output, int64_t count);

// to[i] = from[positions[i]], bit for bit. Each position is the one before it or the next, and the
// last is at least a vector from the start.
void SpreadRow(const float* from, std::span<const int32_t> positions, float* to);

}  // namespace quern::cpu
