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

HWY_FLATTEN void ToIntegers(const float* sums, int64_t rows, int64_t count, const int32_t* bias,
                            int32_t* to, int64_t row_stride) {
  for (; rows > 0; --rows, sums += count, to += row_stride) {
    ForEachVector(count, [&](auto access, int64_t i) HWY_ATTR {
      const Words sum = hn::ConvertInRangeTo(WordLanes(), access.Load(sums + i));
      access.Store(bias != nullptr ? hn::Add(sum, access.Load(bias + i)) : sum, to + i);
    });
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(Widen);
void Widen(Widener widener, const uint8_t* from, int64_t count, int16_t* to) {
  HWY_DYNAMIC_DISPATCH(Widen)(widener, from, count, to);
}

HWY_EXPORT(ToIntegers);
void ToIntegers(const float* sums, int64_t rows, int64_t count, const int32_t* bias, int32_t* to,
                int64_t row_stride) {
  HWY_DYNAMIC_DISPATCH(ToIntegers)(sums, rows, count, bias, to, row_stride);
}

}  // namespace quern::cpu
#endif
