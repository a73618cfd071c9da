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

// Adding it rounds to an integer, and leaves in the low bits the exponent field of 2 to that power.
inline constexpr float kExponentRounder = 0x1.8p23F + 127;

// 2 to the power of the integer in `rounded` plus a fraction of at most a half. An integer of -127
// gives 0, and one of 128 infinity. The coefficients are a minimax fit, within 1e-7.
HWY_INLINE Vector PowerOfTwo(Vector rounded, Vector fraction) {
  const auto bits = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), rounded));
  return hn::Mul(hn::BitCast(Floats(), bits),
                 Polynomial(fraction, 1.32647285e-3F, 9.67151299e-3F, 5.55073358e-2F, 0.240222424F,
                            0.693147004F, 1.0F));
}

// For x from -127 to 128.
HWY_INLINE Vector Exp2(Vector x) {
  const Vector rounded = hn::Add(x, Splat(kExponentRounder));
  return PowerOfTwo(rounded, hn::Sub(x, hn::Sub(rounded, Splat(kExponentRounder))));
}

inline constexpr float kExpScale = 0x1p32F;

// exp(x) * kExpScale for x <= 0, at half the cost of Exp. The factor keeps a result that would be
// subnormal among the normal floats, until the caller divides it out.
HWY_INLINE Vector ScaledExpOfNegative(Vector x) {
  // Its product with a small whole number is exact.
  constexpr float kShortLn2 = 0.693359375F;
  constexpr auto kRestOfLn2 = static_cast<float>(std::numbers::ln2 - kShortLn2);
  const Vector log2e = Splat(std::numbers::log2e_v<float>), rounder = Splat(kExponentRounder + 32);
  // This bound gives exactly 0.
  x = AtLeast(x, -110);
  const Vector rounded = hn::MulAdd(x, log2e, rounder);
  const Vector whole = hn::Sub(rounded, rounder);
  const Vector rest =
      hn::NegMulAdd(whole, Splat(kRestOfLn2), hn::NegMulAdd(whole, Splat(kShortLn2), x));
  return PowerOfTwo(rounded, hn::Mul(rest, log2e));
}

HWY_INLINE Vector Log(Vector x) {
  const Vector zero = Splat(0), infinity = Splat(INFINITY);
  const Vector beyond = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity),
                                       hn::IfThenElse(hn::Eq(x, infinity), x, Splat(NAN)));
  return hn::IfThenElse(hn::And(hn::Gt(x, zero), hn::Lt(x, infinity)), hn::Log(Floats(), x),
                        beyond);
}

// It is e / (e + 2) for e = exp(2|x|) - 1, whose Taylor series does not cancel near zero.
HWY_INLINE Vector Tanh(Vector x) {
  const Vector size = hn::Abs(x), rounder = Splat(kExponentRounder);
  const Vector twice = AtMost(hn::Add(size, size), 20);
  const Vector rounded = hn::MulAdd(twice, Splat(std::numbers::log2e_v<float>), rounder);
  const Vector rest =
      hn::NegMulAdd(hn::Sub(rounded, rounder), Splat(std::numbers::ln2_v<float>), twice);
  const Vector series = hn::MulAdd(
      hn::Mul(rest, rest),
      Polynomial(rest, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F), rest);
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(WordLanes(), rounded)));
  const Vector excess = hn::MulAdd(power, series, hn::Sub(power, Splat(1)));
  return hn::CopySignToAbs(hn::Div(excess, hn::Add(excess, Splat(2))), x);
}

HWY_INLINE Vector Sigmoid(Vector x) {
  // The exponent is never positive, so nothing overflows.
  const Vector small = ScaledExpOfNegative(hn::Neg(hn::Abs(x))), one = Splat(kExpScale);
  return hn::Div(hn::IfThenElse(hn::Lt(x, Splat(0)), small, one), hn::Add(one, small));
}

// Within 2e-7 of |x|.
HWY_INLINE Vector Silu(Vector x) {
  const Vector exponent = hn::Mul(x, Splat(-std::numbers::log2e_v<float>));
  return hn::Div(x, hn::Add(Splat(1), Exp2(Clamped(exponent, {-127, 128}))));
}

// Within 2e-7 of |x|. The polynomial is a minimax fit to log2 of the normal distribution's tail,
// and falls without bound.
HWY_INLINE Vector Gelu(Vector x) {
  const Vector log_tail =
      Polynomial(hn::Abs(x), -2.83477038e-6F, 3.93759874e-5F, -1.86172125e-4F, -1.36956107e-4F,
                 7.06344610e-3F, -5.24961986e-2F, -0.459208190F, -1.15110517F, -1.0F);
  const Vector tail = Exp2(AtLeast(log_tail, -127));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(Splat(1), tail)));
}

// For x >= 0, within 3e-7 absolute: formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Vector Erfc(Vector x) {
  const Vector t = hn::Div(Splat(1), hn::MulAdd(x, Splat(0.3275911F), Splat(1)));
  return hn::Mul(
      Polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F),
      Exp2(AtLeast(hn::Mul(hn::Mul(x, x), Splat(-std::numbers::log2e_v<float>)), -127)));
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
