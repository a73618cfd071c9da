// Highway compiles this once for each instruction set.
#if defined(QUERN_CPU_MOMENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_MOMENTS_INL_H_
#undef QUERN_CPU_MOMENTS_INL_H_
#else
#define QUERN_CPU_MOMENTS_INL_H_
#endif

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// The means of x - centre and of its square. Short float sums go into doubles.
HWY_INLINE std::pair<double, double> Moments(const float* row, int64_t count, float centre) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0, total_squares = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    // Two of each take turns, which hides the latency.
    Vector sums[2] = {Splat(0), Splat(0)}, squares[2] = {Splat(0), Splat(0)};
    ForEachVector(std::min(kRun, count - first), [&](auto access, int64_t offset) HWY_ATTR {
      const Vector centred =
          access.Padded(hn::Sub(access.Load(row + first + offset), Splat(centre)), 0);
      sums[0] = std::exchange(sums[1], hn::Add(sums[0], centred));
      squares[0] = std::exchange(squares[1], hn::MulAdd(centred, centred, squares[0]));
    });
    total += hn::ReduceSum(Floats(), hn::Add(sums[0], sums[1]));
    total_squares += hn::ReduceSum(Floats(), hn::Add(squares[0], squares[1]));
  }
  // A float's square may overflow where the result does not.
  if (HWY_UNLIKELY(std::isinf(total_squares))) {
    total = total_squares = 0;
    for (double value : std::span(row, count)) {
      total += value - centre;
      total_squares += (value - centre) * (value - centre);
    }
  }
  const double inverse = 1 / static_cast<double>(count);
  return {total * inverse, total_squares * inverse};
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
