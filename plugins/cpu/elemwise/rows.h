#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace quern::cpu {

struct ElemwiseRow {
  std::array<const float*, 4> inputs;
  // 1, or 0 for an input that is one value.
  std::array<int64_t, 4> strides;
  float* output;
  int64_t count;
  std::array<float, 2> parameters;
};

using ElemwiseRowFunction = void (*)(const ElemwiseRow&);

// Null for a mode that has no vector form. WHOLE_POWER takes its exponent as a parameter.
ElemwiseRowFunction FindElemwiseRowFunction(std::string_view mode);

}  // namespace quern::cpu
