#pragma once

#include <cstdint>

namespace quern::cpu {

// In double precision, for the naive algorithms. The tuner waits for those, so two sums overlap.
inline double Dot(int64_t count, const float* a, int64_t a_stride, const float* b,
                  int64_t b_stride) {
  const auto term = [&](int64_t i) { return double{a[i * a_stride]} * b[i * b_stride]; };
  double even = 0, odd = 0;
  for (int64_t i = 0; i + 1 < count; i += 2) {
    even += term(i);
    odd += term(i + 1);
  }
  return even + odd + (count % 2 != 0 ? term(count - 1) : 0);
}

}  // namespace quern::cpu
