#include "plugins/cpu/convolution/widen.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/convolution/widen.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

void Widen(Widener widener, const uint8_t* from, int64_t count, int16_t* to) {
  const hn::ScalableTag<int16_t> halves;
  const hn::Rebind<uint8_t, decltype(halves)> bytes;
  const auto flip = hn::Set(halves, static_cast<int16_t>(widener.flip)),
             shift = hn::Set(halves, static_cast<int16_t>(widener.shift));
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes)
    hn::StoreU(hn::Sub(hn::Xor(hn::PromoteTo(halves, hn::LoadU(bytes, from + i)), flip), shift),
               halves, to + i);
  for (; i < count; ++i) to[i] = widener(from[i]);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(Widen);
void Widen(Widener widener, const uint8_t* from, int64_t count, int16_t* to) {
  HWY_DYNAMIC_DISPATCH(Widen)(widener, from, count, to);
}

}  // namespace quern::cpu
#endif
