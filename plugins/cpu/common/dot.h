#pragma once

#include "plugins/cpu/common/codec.h"

namespace quern::cpu {

struct Line {
  const Codec& codec;
  const void* base;
  int64_t offset, stride;
};

// In double precision, for the naive algorithms. Quantized lines count in units.
inline double Dot(int64_t count, const Line& a, const Line& b) {
  const auto sum_of = [&](auto element) {
    // The tuner waits for these, so two sums overlap.
    const auto term = [&](int64_t i) { return element(a, i) * element(b, i); };
    double even = 0, odd = 0;
    for (int64_t i = 0; i + 1 < count; i += 2) {
      even += term(i);
      odd += term(i + 1);
    }
    return even + odd + (count % 2 != 0 ? term(count - 1) : 0);
  };
  if (a.codec.type() == QUERN_INT8 || a.codec.type() == QUERN_UINT8) {
    return sum_of([](const Line& line, int64_t i) -> double {
      return line.codec.ByteUnits(
          static_cast<const uint8_t*>(line.base)[line.offset + i * line.stride]);
    });
  }
  if (a.codec.type() != QUERN_FLOAT32 || b.codec.type() != QUERN_FLOAT32) {
    return sum_of([](const Line& line, int64_t i) {
      return line.codec.Units(line.base, line.offset + i * line.stride);
    });
  }
  return sum_of([](const Line& line, int64_t i) -> double {
    return static_cast<const float*>(line.base)[line.offset + i * line.stride];
  });
}

}  // namespace quern::cpu
