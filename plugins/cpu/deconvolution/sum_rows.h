#pragma once

#include <span>

#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

// output = clamp(the sum of the rows + bias + addend). `bias` and `addend` may be null.
void SumRows(std::span<const float* const> rows, int64_t count, const float* bias,
             const float* addend, sdk::Clamp clamp, float* output);

}  // namespace quern::cpu
