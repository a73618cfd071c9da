#include "plugins/cpu/normalization/softmax_row.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/normalization/softmax_row.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

HWY_FLATTEN void SoftmaxAlong(const SoftmaxRow& row) {
  const auto [input, output, count, scale, mask, mask_repeats] = row;
  Vector most = Splat(-INFINITY);
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    Vector score = hn::Mul(access.Load(input + offset), Splat(scale));
    if (mask != nullptr)
      score = hn::Add(score, mask_repeats ? Splat(*mask) : access.Load(mask + offset));
    access.Store(score, output + offset);
    most = hn::Max(most, access.Padded(score, -INFINITY));
  });
  most = hn::MaxOfLanes(Floats(), most);
  // Short float sums go into a double, so that a long row loses nothing.
  constexpr int64_t kRun = 32 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    Vector sum = Splat(0);
    const auto exponentiate = [&](auto access, int64_t offset) HWY_ATTR {
      return ScaledExpOfNegative(hn::Sub(access.Load(output + first + offset), most));
    };
    MapVectors(std::min(kRun, count - first), exponentiate,
               [&](Vector power, auto access, int64_t offset) HWY_ATTR {
                 access.Store(power, output + first + offset);
                 sum = hn::Add(sum, access.Padded(power, 0));
               });
    total += hn::ReduceSum(Floats(), sum);
  }
  const Vector inverse = Splat(static_cast<float>(1 / total));
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    access.Store(hn::Mul(access.Load(output + offset), inverse), output + offset);
  });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SoftmaxAlong);
void SoftmaxAlong(const SoftmaxRow& row) { HWY_DYNAMIC_DISPATCH(SoftmaxAlong)(row); }

}  // namespace quern::cpu
#endif
