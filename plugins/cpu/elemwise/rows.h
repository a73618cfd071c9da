// Each element-wise operation that has a vector form, over a block of rows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "plugins/abi/plugin.h"

namespace quern::cpu {

// Evenly spaced rows of any type.
struct Rows {
  // The stride and the step count elements.
  template <typename T>
  static Rows Of(T* first, int64_t row_stride = 0, int64_t step = 1) {
    constexpr int64_t kBytes = sizeof(T);
    return {reinterpret_cast<std::byte*>(first), row_stride * kBytes, step * kBytes};
  }
  Rows At(int64_t row, int64_t column) const {
    return {data + row * row_bytes + column * element_bytes, row_bytes, element_bytes};
  }

  std::byte* data;
  int64_t row_bytes;
  // The size of the type, or 0 for rows that each repeat one value.
  int64_t element_bytes;
};

struct Requantization;

struct ElemwiseBlock {
  std::array<Rows, 4> inputs;
  Rows output;
  int64_t rows = 1;
  int64_t count;
  std::array<double, 2> parameters;
  // Only for the functions of quantize.h.
  const Requantization* requantization;
};

using ElemwiseFunction = void (*)(const ElemwiseBlock&);

// Null if there is none. 16-bit floats have none, and are computed as float32. Beside Elemwise's
// modes there are WHOLE_POWER, whose parameter is the exponent, NORMALIZE, which is (x - y) * z +
// w, and DEQUANTIZE, whose parameters are the scale and the zero point.
ElemwiseFunction FindElemwiseFunction(std::string_view mode, QuernDataType from = QUERN_FLOAT32,
                                      QuernDataType to = QUERN_FLOAT32);

}  // namespace quern::cpu
