// Elements as the stand-ins for NVIDIA's libraries read and write them.
#pragma once

#include <cuda_fp16.h>

#include <bit>
#include <cstdint>

namespace quern::emulation {

inline float ReadFloat(const void* base, int64_t index, bool half, bool tf32 = false) {
  if (half) return static_cast<const __half*>(base)[index];
  const uint32_t bits = static_cast<const uint32_t*>(base)[index];
  return std::bit_cast<float>(tf32 ? bits & ~uint32_t{0x1FFF} : bits);
}

inline void WriteFloat(void* base, int64_t index, bool half, float value) {
  if (half) {
    static_cast<__half*>(base)[index] = value;
  } else {
    static_cast<float*>(base)[index] = value;
  }
}

}  // namespace quern::emulation
