// What the SIMD files share. Highway compiles it once for each instruction set.
#if defined(QUERN_CPU_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_VECTOR_INL_H_
#undef QUERN_CPU_VECTOR_INL_H_
#else
#define QUERN_CPU_VECTOR_INL_H_
#endif

#include <bit>

#include "hwy/highway.h"
#include "plugins/sdk/epilogue.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#undef QUERN_UNROLL
#define QUERN_UNROLL _Pragma("GCC unroll 16")

// In an unrolled loop GCC moves sums from register to register, and then spills them. Naming the
// instruction keeps each in its place.
#undef QUERN_PINS_SUMS
#define QUERN_PINS_SUMS (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using WordLanes = hn::RebindToSigned<Floats>;
using HalfLanes = hn::Repartition<int16_t, Floats>;
using Words = hn::Vec<WordLanes>;
inline constexpr int64_t kLanes = HWY_LANES(float);
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

#if HWY_TARGET == HWY_AVX3
// Extensions are asked for by name, since a Highway target for each would compile every kernel once
// more.
HWY_INLINE bool HasVnni() { return __builtin_cpu_supports("avx512vnni") != 0; }
HWY_INLINE bool HasBfloat16() { return __builtin_cpu_supports("avx512bf16") != 0; }
#endif

HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }

// sum += a * b.
HWY_INLINE void Accumulate(Vector a, Vector b, Vector& sum) {
#if QUERN_PINS_SUMS
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// The same pointer or index, with its origin hidden. GCC would otherwise keep a counter for each
// address that an unrolled loop derives from it, which is more than there are registers.
template <typename T>
HWY_INLINE T Opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// A kernel written against these two serves whole vectors and the end of a row alike.
// Their elements may be narrower than floats, with as many lanes.
struct Whole {
  template <typename T>
  HWY_INLINE auto Load(const T* from) const {
    return hn::LoadU(hn::Rebind<T, Floats>(), from);
  }
  template <typename V, typename T>
  HWY_INLINE void Store(V value, T* to) const {
    hn::StoreU(value, hn::Rebind<T, Floats>(), to);
  }
  // With `padding` in the lanes that are beyond the row.
  HWY_INLINE Vector Padded(Vector value, float /*padding*/) const { return value; }
};
struct Partial {
  template <typename T>
  HWY_INLINE auto Load(const T* from) const {
    return hn::LoadN(hn::Rebind<T, Floats>(), from, lanes);
  }
  template <typename V, typename T>
  HWY_INLINE void Store(V value, T* to) const {
    hn::StoreN(value, hn::Rebind<T, Floats>(), to, lanes);
  }
  HWY_INLINE Vector Padded(Vector value, float padding) const {
    return hn::IfThenElse(hn::FirstN(Floats(), lanes), value, Splat(padding));
  }
  size_t lanes;
};

// Calls body(access, offset) for each vector of a row.
template <typename Body>
HWY_INLINE void ForEachVector(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(Whole(), offset);
  if (offset < count) body(Partial{static_cast<size_t>(count - offset)}, offset);
}

// As ForEachVector, but body(access, offset) gives a result, and store(result, access, offset)
// follows for several at once. So the compiler may interleave their long chains of dependent steps.
template <typename Body, typename Store>
HWY_INLINE void MapVectors(int64_t count, Body body, Store store) {
  constexpr int64_t kTogether = 4;
  int64_t first = 0;
  for (; first + kTogether * kLanes <= count; first += kTogether * kLanes) {
    Vector results[kTogether];
    QUERN_UNROLL for (int64_t i = 0; i < kTogether; ++i) results[i] =
        body(Whole(), first + i * kLanes);
    QUERN_UNROLL for (int64_t i = 0; i < kTogether; ++i)
        store(results[i], Whole(), first + i * kLanes);
  }
  ForEachVector(count - first, [&](auto access, int64_t offset) HWY_ATTR {
    store(body(access, first + offset), access, first + offset);
  });
}

HWY_INLINE Vector KeepingNan(Vector source, Vector result) {
  return hn::IfThenElse(hn::IsNaN(source), source, result);
}

// NaN if either is.
HWY_INLINE Vector Maximum(Vector x, Vector y) {
  return KeepingNan(x, HWY_ARCH_X86 ? hn::Max(x, y) : hn::IfThenElse(hn::Gt(x, y), x, y));
}

// NaN passes through these three. On x86, Min and Max give their second operand if either is NaN.
HWY_INLINE Vector AtLeast(Vector value, float low) {
  return HWY_ARCH_X86 ? hn::Max(Splat(low), value)
                      : hn::IfThenElse(hn::Lt(value, Splat(low)), Splat(low), value);
}
HWY_INLINE Vector AtMost(Vector value, float high) {
  return HWY_ARCH_X86 ? hn::Min(Splat(high), value)
                      : hn::IfThenElse(hn::Gt(value, Splat(high)), Splat(high), value);
}
HWY_INLINE Vector Clamped(Vector value, sdk::Clamp clamp) {
  return AtMost(AtLeast(value, clamp.low), clamp.high);
}

// The largest of some values that are not negative, or NaN if one is. Their bits are in that order.
class Peak {
 public:
  HWY_INLINE Peak() : bits_(hn::Zero(Bits())) {}
  HWY_INLINE void Include(Vector values) { bits_ = hn::Max(bits_, hn::BitCast(Bits(), values)); }
  HWY_INLINE float Value() const { return std::bit_cast<float>(hn::ReduceMax(Bits(), bits_)); }

 private:
  using Bits = hn::RebindToUnsigned<Floats>;
  hn::Vec<Bits> bits_;
};

// Applies an sdk::Epilogue at `offset` in one pixel. `bias` and `addend` may be null.
template <typename Access>
HWY_INLINE void Finish(Access access, Vector sum, const float* bias, const float* addend,
                       sdk::Clamp clamp, float* output, int64_t offset) {
  if (bias != nullptr) sum = hn::Add(sum, access.Load(bias + offset));
  if (addend != nullptr) sum = hn::Add(sum, access.Load(addend + offset));
  access.Store(Clamped(sum, clamp), output + offset);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
