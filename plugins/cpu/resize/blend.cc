#include "plugins/cpu/resize/blend.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/resize/blend.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

template <typename T>
void Blend(const T* input, std::span<const sdk::Resampling::Tap> taps, int32_t zero_point,
           T* output, int64_t count) {
  using Doubles = hn::ScalableTag<double>;
  const hn::Rebind<T, Doubles> bytes;
  const hn::Rebind<int32_t, Doubles> ints;
  const auto zero = hn::Set(ints, zero_point);
  for (int64_t i = 0; i < count; i += HWY_LANES(double)) {
    auto sum = hn::Zero(Doubles());
    for (const auto& [offset, weight] : taps) {
      const auto units =
          hn::Sub(hn::PromoteTo(ints, hn::LoadN(bytes, input + offset + i, count - i)), zero);
      sum = hn::Add(sum, hn::Mul(hn::Set(Doubles(), weight), hn::PromoteTo(Doubles(), units)));
    }
    // Narrowing saturates.
    const auto rounded = hn::DemoteTo(ints, hn::Min(hn::Round(sum), hn::Set(Doubles(), 512)));
    hn::StoreN(hn::DemoteTo(bytes, hn::Add(rounded, zero)), bytes, output + i, count - i);
  }
}

void BlendBytes(const sdk::Tensor& type, const void* input,
                std::span<const sdk::Resampling::Tap> taps, void* output, int64_t count) {
  if (type.data_type == QUERN_INT8) {
    Blend(static_cast<const int8_t*>(input), taps, type.zero_point, static_cast<int8_t*>(output),
          count);
  } else {
    Blend(static_cast<const uint8_t*>(input), taps, type.zero_point, static_cast<uint8_t*>(output),
          count);
  }
}

void SpreadRow(const float* from, std::span<const int32_t> positions, float* to) {
  const int64_t count = std::ssize(positions);
  const auto last_start = static_cast<int32_t>(positions.back() + 1 - kLanes);
  // The last vector overlaps the one before it.
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t i = std::min(next, count - kLanes);
    const int32_t start = std::min(positions[i], last_start);
    const Words lanes = hn::Sub(Whole().Load(&positions[i]), hn::Set(WordLanes(), start));
    Whole().Store(
        hn::TableLookupLanes(Whole().Load(from + start), hn::IndicesFromVec(Floats(), lanes)),
        to + i);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(BlendBytes);
void BlendBytes(const sdk::Tensor& type, const void* input,
                std::span<const sdk::Resampling::Tap> taps, void* output, int64_t count) {
  HWY_DYNAMIC_DISPATCH(BlendBytes)(type, input, taps, output, count);
}

HWY_EXPORT(SpreadRow);
void SpreadRow(const float* from, std::span<const int32_t> positions, float* to) {
  HWY_DYNAMIC_DISPATCH(SpreadRow)(from, positions, to);
}

}  // namespace quern::cpu
#endif
