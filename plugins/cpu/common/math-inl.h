// Functions of float vectors, accurate to a few units in the last place unless they say otherwise.
#if defined(QUERN_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_MATH_INL_H_
#undef QUERN_CPU_MATH_INL_H_
#else
#define QUERN_CPU_MATH_INL_H_
#endif

#include <cmath>
#include <numbers>

#include "plugins/cpu/common/vector-inl.h"
// This needs the above first.
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

HWY_INLINE Vector KeepingNan(Vector source, Vector result) {
  return hn::IfThenElse(hn::IsNaN(source), source, result);
}

// From the highest coefficient down.
template <typename... Coefficients>
HWY_INLINE Vector Polynomial(Vector x, float highest, Coefficients... rest) {
  Vector sum = Splat(highest);
  ((sum = hn::MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// Highway's is valid up to 104, by when the result has overflowed.
HWY_INLINE Vector Exp(Vector x) {
  return KeepingNan(x, hn::Exp(Floats(), Clamped(x, {-104, 104})));
}

HWY_INLINE Vector Log(Vector x) {
  const Vector zero = Splat(0), infinity = Splat(INFINITY);
  const Vector beyond = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity),
                                       hn::IfThenElse(hn::Eq(x, infinity), x, Splat(NAN)));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::Lt(x, infinity)), hn::Log(Floats(), x),
                        beyond);
}

HWY_INLINE Vector Tanh(Vector x) { return KeepingNan(x, hn::Tanh(Floats(), x)); }

HWY_INLINE Vector Sigmoid(Vector x) {
  // The exponent is never positive, so nothing overflows.
  const Vector small = Exp(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, Splat(0)), small, Splat(1)), hn::Add(Splat(1), small));
}

// For x >= 0, within 3e-7 absolute: formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Vector Erfc(Vector x) {
  const Vector t = hn::Div(Splat(1), hn::MulAdd(x, Splat(0.3275911F), Splat(1)));
  return hn::Mul(
      Polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F),
      Exp(hn::Neg(hn::Mul(x, x))));
}

HWY_INLINE Vector Erf(Vector x) {
  // Near zero the subtraction would cancel, and the Taylor series is short.
  const Vector series = Polynomial(hn::Mul(x, x), -1.0F / 75600, 1.0F / 9360, -1.0F / 1320,
                                   1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), Splat(0.75F)),
                        hn::Mul(hn::Mul(x, Splat(2 * std::numbers::inv_sqrtpi_v<float>)), series),
                        hn::CopySign(hn::Sub(Splat(1), Erfc(hn::Abs(x))), x));
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
