// What the SIMD files share. Highway compiles it once for each instruction set.
#if defined(QUERN_CPU_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_VECTOR_INL_H_
#undef QUERN_CPU_VECTOR_INL_H_
#else
#define QUERN_CPU_VECTOR_INL_H_
#endif

#include "hwy/highway.h"
#include "plugins/sdk/epilogue.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#undef QUERN_UNROLL
#define QUERN_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }

// A kernel written against these two serves whole vectors and the end of a row alike.
struct Whole {
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadU(Floats(), from); }
  HWY_INLINE void Store(Vector value, float* to) const { hn::StoreU(value, Floats(), to); }
};
struct Partial {
  HWY_INLINE Vector Load(const float* from) const { return hn::LoadN(Floats(), from, lanes); }
  HWY_INLINE void Store(Vector value, float* to) const { hn::StoreN(value, Floats(), to, lanes); }
  size_t lanes;
};

// Calls body(access, offset) for each vector of a row.
template <typename Body>
HWY_INLINE void ForEachVector(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(Whole(), offset);
  if (offset < count) body(Partial{static_cast<size_t>(count - offset)}, offset);
}

HWY_INLINE Vector Clamped(Vector value, sdk::Clamp clamp) {
  const Vector low = Splat(clamp.low), high = Splat(clamp.high);
#if HWY_ARCH_X86
  // These return their second operand if either is NaN.
  return hn::Min(high, hn::Max(low, value));
#else
  value = hn::IfThenElse(hn::Lt(value, low), low, value);
  return hn::IfThenElse(hn::Gt(value, high), high, value);
#endif
}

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
