#include "plugins/cpu/quantized/quantize_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/quantized/quantize_rows.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

ValueRange FindValueRange(const float* values, int64_t count) {
  Vector low = hn::Zero(Floats()), high = low;
  auto has_nan = hn::IsNaN(low);
  const auto include = [&](Vector a, Vector b) HWY_ATTR {
    low = hn::Min(low, hn::Min(a, b));
    high = hn::Max(high, hn::Max(a, b));
    has_nan = hn::Or(has_nan, hn::IsEitherNaN(a, b));
  };
  int64_t done = 0;
  for (; done + 2 * kLanes <= count; done += 2 * kLanes)
    include(Whole().Load(values + done), Whole().Load(values + done + kLanes));
  ForEachVector(count - done, [&](auto access, int64_t i) HWY_ATTR {
    include(access.Load(values + done + i), hn::Zero(Floats()));
  });
  if (!hn::AllFalse(Floats(), has_nan)) return {.high = NAN};
  return {hn::ReduceMin(Floats(), low), hn::ReduceMax(Floats(), high)};
}

// A division takes several times as long as the rest. A product with the reciprocal is within
// 10^-4 of the quotient, so it rounds the same way unless it is that near a tie.
void RoundToBytes(ByteRounding rounding, const float* values, int64_t count, uint8_t* bytes) {
  if (!std::isnormal(rounding.scale)) {
    std::transform(values, values + count, bytes, rounding);
    return;
  }
  constexpr int64_t kTogether = 4;
  const hn::RebindToSigned<Floats> words;
  const hn::Repartition<int16_t, Floats> halves;
  const hn::Repartition<uint8_t, Floats> quarters;
  // Adding this rounds a float to a whole number, which then stands in its lowest bits.
  const Vector shift = Splat(0x1.8p23F), inverse = Splat(1 / rounding.scale);
  const auto origin = hn::Sub(hn::BitCast(words, shift), hn::Set(words, rounding.zero_point));
  const auto divided = [&](Vector value) HWY_ATTR {
    return hn::Add(hn::Div(value, Splat(rounding.scale)), shift);
  };
  const auto stored = [&](Vector shifted)
                          HWY_ATTR { return hn::Sub(hn::BitCast(words, shifted), origin); };
  int64_t done = 0;
  for (; done + kTogether * kLanes <= count; done += kTogether * kLanes) {
    Vector shifted[kTogether], farthest = hn::Zero(Floats());
    QUERN_UNROLL for (int64_t i = 0; i < kTogether; ++i) {
      const Vector value = Whole().Load(values + done + i * kLanes);
      shifted[i] = hn::MulAdd(value, inverse, shift);
      farthest = hn::Max(farthest, hn::Abs(hn::MulSub(value, inverse, hn::Sub(shifted[i], shift))));
    }
    if (HWY_UNLIKELY(!hn::AllFalse(Floats(), hn::Gt(farthest, Splat(0.4999F))))) {
      QUERN_UNROLL for (int64_t i = 0; i < kTogether; ++i) shifted[i] =
          divided(Whole().Load(values + done + i * kLanes));
    }
    const auto first = hn::OrderedDemote2To(halves, stored(shifted[0]), stored(shifted[1])),
               second = hn::OrderedDemote2To(halves, stored(shifted[2]), stored(shifted[3]));
    hn::StoreU(hn::OrderedDemote2To(quarters, first, second), quarters, bytes + done);
  }
  ForEachVector(count - done, [&](auto access, int64_t i) HWY_ATTR {
    const auto steps = stored(divided(access.Load(values + done + i)));
    access.Store(hn::DemoteTo(hn::Rebind<uint8_t, Floats>(), steps), bytes + done + i);
  });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindValueRange);
ValueRange FindValueRange(const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(FindValueRange)(values, count);
}

HWY_EXPORT(RoundToBytes);
void RoundToBytes(ByteRounding rounding, const float* values, int64_t count, uint8_t* bytes) {
  HWY_DYNAMIC_DISPATCH(RoundToBytes)(rounding, values, count, bytes);
}

}  // namespace quern::cpu
#endif
