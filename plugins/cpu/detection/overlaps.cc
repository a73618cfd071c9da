#include "plugins/cpu/detection/overlaps.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/detection/overlaps.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

bool OverlapsAny(const Box& box, const BoxColumns& others, float threshold) {
  const auto overlaps = [&](auto access, int64_t first) HWY_ATTR {
    Vector intersection = Splat(1), area = Splat(1);
    QUERN_UNROLL for (int axis = 0; axis < 2; ++axis) {
      const Vector low = access.Load(others.low(axis) + first),
                   high = access.Load(others.high(axis) + first);
      const Vector own_low = Splat(box.low[axis]), own_high = Splat(box.high[axis]);
      // These treat NaN as std::min and std::max do.
      const Vector shared = hn::Sub(hn::IfThenElse(hn::Lt(high, own_high), high, own_high),
                                    hn::IfThenElse(hn::Lt(own_low, low), low, own_low));
      intersection = hn::Mul(intersection, hn::IfThenElseZero(hn::Gt(shared, Splat(0)), shared));
      area = hn::Mul(area, hn::Sub(high, low));
    }
    const auto meets = hn::Gt(intersection, Splat(0));
    if (threshold >= 0 && hn::AllFalse(Floats(), meets)) return false;
    const Vector ratio = hn::IfThenElseZero(
        meets, hn::Div(intersection, hn::Sub(hn::Add(Splat(box.area()), area), intersection)));
    return !hn::AllFalse(Floats(), hn::Gt(access.Padded(ratio, -INFINITY), Splat(threshold)));
  };
  int64_t first = 0;
  for (; first + kLanes <= others.count; first += kLanes) {
    if (overlaps(Whole(), first)) return true;
  }
  return first < others.count &&
         overlaps(Partial{static_cast<size_t>(others.count - first)}, first);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(OverlapsAny);
bool OverlapsAny(const Box& box, const BoxColumns& others, float threshold) {
  return HWY_DYNAMIC_DISPATCH(OverlapsAny)(box, others, threshold);
}

}  // namespace quern::cpu
#endif
