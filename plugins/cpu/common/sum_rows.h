#pragma once

#include <span>

#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

// output = clamp(the weighted sum of the rows + bias + addend). Null weights are all 1.
struct RowSum {
  std::span<const float* const> rows;
  const float* weights = nullptr;
  int64_t count;
  const float* bias = nullptr;
  const float* addend = nullptr;
  sdk::Clamp clamp;
  float* output;
};

void SumRows(const RowSum& sum);

}  // namespace quern::cpu
