#pragma once

#include <cstdint>

namespace quern::cpu {

// to[c * to_stride + r] = from[r * from_stride + c]. It keeps the bits of any four-byte type.
void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride);

}  // namespace quern::cpu
