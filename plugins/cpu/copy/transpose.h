#pragma once

#include <cstdint>

namespace quern::cpu {

// to[c * to_stride + r] = from[r * from_stride + c], for elements of 1, 2, 4 or 8 bytes.
void TransposeElements(int64_t element_bytes, const void* from, int64_t from_stride, int64_t rows,
                       int64_t columns, void* to, int64_t to_stride);

inline void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns,
                      float* to, int64_t to_stride) {
  TransposeElements(sizeof(float), from, from_stride, rows, columns, to, to_stride);
}

}  // namespace quern::cpu
