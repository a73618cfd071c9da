#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "plugins/cpu/elemwise/chunks.h"
#include "plugins/cpu/loops/elements.h"
#include "plugins/cpu/loops/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/loops/casts.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE uint32_t BitsOf(float x) { return __builtin_bit_cast(uint32_t, x); }
HWY_INLINE float FloatOf(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// The difference between the two formats' exponent biases, in a float's bits.
constexpr uint32_t kRebias = 112U << 23;
constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7F800000;

// The number that a stored element stands for.
template <typename T>
HWY_INLINE T Decode(T x) {
  return x;
}
HWY_INLINE uint8_t Decode(BoolByte x) { return std::min<uint8_t>(static_cast<uint8_t>(x), 1); }
HWY_INLINE float Decode(Bfloat16Bits x) { return FloatOf(static_cast<uint32_t>(x) << 16); }
HWY_INLINE float Decode(Float16Bits x) {
  const uint32_t size = static_cast<uint32_t>(x) & 0x7FFF;
  const uint32_t normal = (size << 13) + (size >= 0x7C00 ? 2 * kRebias : kRebias);
  const uint32_t subnormal = BitsOf(static_cast<float>(static_cast<int32_t>(size)) * 0x1p-24F);
  return FloatOf((size < 0x400 ? subnormal : normal) | ((static_cast<uint32_t>(x) << 16) & kSign));
}

// A float that rounds to 16 bits as `x` itself would: truncated, and odd unless it is exact.
template <typename T>
HWY_INLINE float RoundedToOdd(T x) {
  if constexpr (std::is_same_v<T, float> || sizeof(T) <= 2) {
    return static_cast<float>(x);
  } else {
    const auto exact = static_cast<double>(x);
    const auto nearest = static_cast<float>(exact);
    const uint32_t truncated =
        BitsOf(nearest) - (std::abs(double{nearest}) > std::abs(exact) ? 1 : 0);
    return FloatOf(truncated | (nearest != exact ? 1 : 0));
  }
}

HWY_INLINE Bfloat16Bits ToBfloat16(float x) {
  const uint32_t bits = BitsOf(x), rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return static_cast<Bfloat16Bits>((bits & ~kSign) > kInfinity ? 0x7FC0 : rounded);
}

HWY_INLINE Float16Bits ToFloat16(float x) {
  const uint32_t size = BitsOf(x) & ~kSign;
  // The last place of a float near 0.5 is that of a subnormal float16.
  const uint32_t subnormal = BitsOf(FloatOf(size) + 0.5F) - BitsOf(0.5F);
  const uint32_t normal = (size - kRebias + 0xFFF + ((size >> 13) & 1)) >> 13;
  const uint32_t finite = size < BitsOf(0x1p-14F) ? subnormal : normal;
  const uint32_t beyond = size > kInfinity ? 0x7E00 : 0x7C00;
  return static_cast<Float16Bits>((size < BitsOf(0x1p16F) ? finite : beyond) |
                                  ((BitsOf(x) & kSign) >> 16));
}

template <typename To, typename From>
HWY_INLINE To Saturated(From x) {
  using Limits = std::numeric_limits<To>;
  // A power of two, which is exact where the largest integer may not be.
  constexpr From kBeyond = 2 * static_cast<From>((Limits::max() >> 1) + 1);
  constexpr auto kLowest = static_cast<From>(Limits::lowest());
  const From above = x > kLowest ? x : kLowest,
             number = x == x ? above : 0;  // NOLINT(misc-redundant-expression)
  const auto within = static_cast<To>(number < kBeyond ? number : 0);
  return number < kBeyond ? within : Limits::max();
}

template <typename To, typename From>
HWY_INLINE To Encode(From x) {
  if constexpr (std::is_same_v<To, BoolByte>) {
    return static_cast<BoolByte>(x != 0);
  } else if constexpr (std::is_same_v<To, Float16Bits>) {
    return ToFloat16(RoundedToOdd(x));
  } else if constexpr (std::is_same_v<To, Bfloat16Bits>) {
    return ToBfloat16(RoundedToOdd(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return Saturated<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

// Each converts whole vectors where there is an instruction for it, and returns how far it came.
HWY_INLINE int64_t CastInHardware(const void*, void*, int64_t) { return 0; }

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace hn = hwy::HWY_NAMESPACE;
using FloatLanes = hn::ScalableTag<float>;
using Float16Lanes = hn::Rebind<hwy::float16_t, FloatLanes>;
constexpr int64_t kFloatLanes = HWY_LANES(float);

HWY_INLINE int64_t CastInHardware(const Float16Bits* from, float* to, int64_t count) {
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(from);
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes)
    hn::StoreU(hn::PromoteTo(FloatLanes(), hn::LoadU(Float16Lanes(), halves + i)), FloatLanes(),
               to + i);
  return i;
}

HWY_INLINE int64_t CastInHardware(const float* from, Float16Bits* to, int64_t count) {
  auto* halves = reinterpret_cast<hwy::float16_t*>(to);
  int64_t i = 0;
  for (; i + kFloatLanes <= count; i += kFloatLanes)
    hn::StoreU(hn::DemoteTo(Float16Lanes(), hn::LoadU(FloatLanes(), from + i)), Float16Lanes(),
               halves + i);
  return i;
}
#endif

template <typename From, typename To>
void CastChunk(const Chunk& chunk) {
  const auto* from = static_cast<const From*>(chunk.inputs[0]);
  auto* to = static_cast<To*>(chunk.output);
  const int64_t count = chunk.count, done = CastInHardware(from, to, count);
  QUERN_INDEPENDENT for (int64_t i = done; i < count; ++i) to[i] = Encode<To>(Decode(from[i]));
}

template <typename From, typename To>
void Cast(const ElemwiseBlock& block) {
  ForEachChunk(block, {sizeof(From)}, CastChunk<From, To>);
}

}  // namespace

ElemwiseFunction FindCastLoop(QuernDataType from, QuernDataType to) {
  return WithElementType(from, [to]<typename From>(From) {
    return WithElementType(to, []<typename To>(To) -> ElemwiseFunction { return Cast<From, To>; });
  });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindCastLoop);
ElemwiseFunction FindCastLoop(QuernDataType from, QuernDataType to) {
  return HWY_DYNAMIC_DISPATCH(FindCastLoop)(from, to);
}

}  // namespace quern::cpu
#endif
