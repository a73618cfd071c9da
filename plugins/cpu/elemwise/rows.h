#pragma once

#include <array>
#include <string_view>

#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

struct ElemwiseRow {
  std::array<const float*, 4> inputs;
  // 1, or 0 for an input that is one value.
  std::array<int64_t, 4> strides;
  float* output;
  int64_t count;
  // For RELU and CLAMP.
  sdk::Clamp clamp;
};

using ElemwiseRowFunction = void (*)(const ElemwiseRow&);

// Null for a mode that has no vector form.
ElemwiseRowFunction FindElemwiseRowFunction(std::string_view mode);

}  // namespace quern::cpu
