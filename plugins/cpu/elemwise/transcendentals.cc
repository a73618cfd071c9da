// Each vector formula here covers a function's ordinary range, to a few units in the last place,
// and gives NaN outside it. Those few elements then get the reference's formula, so that no pole,
// overflow or huge argument needs a case of its own.
#include "plugins/cpu/elemwise/transcendentals.h"

#include <algorithm>
#include <numbers>
#include <span>

#include "plugins/cpu/elemwise/chunks.h"
#include "plugins/cpu/elemwise/formulas.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/elemwise/transcendentals.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
struct Functions {
  using Tag = hn::ScalableTag<T>;
  using V = hn::Vec<Tag>;
  using Mask = hn::Mask<Tag>;
  static constexpr Tag kTag{};
  // The exponential of less than this is a normal number, and so is its reciprocal.
  static constexpr T kMaxExponent = sizeof(T) == 4 ? 80 : 700;
  // The square of less than this is finite.
  static constexpr T kHuge = 1e15;
  // Beyond this, Highway no longer reduces an angle accurately.
  static constexpr T kMaxAngle = 39000;

  static HWY_INLINE V Number(double value) { return hn::Set(kTag, static_cast<T>(value)); }
  static HWY_INLINE V Unknown() { return Number(NAN); }
  static HWY_INLINE V Where(Mask valid, V result) {
    return hn::IfThenElse(valid, result, Unknown());
  }
  static HWY_INLINE Mask Within(V x, T bound) { return hn::Lt(hn::Abs(x), Number(bound)); }
  static HWY_INLINE Mask Between(double low, V x, double high) {
    return hn::And(hn::Gt(x, Number(low)), hn::Lt(x, Number(high)));
  }

  static HWY_INLINE V Nowhere(V, V) { return Unknown(); }
  static HWY_INLINE V Exp(V x, V) { return Where(Within(x, kMaxExponent), hn::Exp(kTag, x)); }
  static HWY_INLINE V Expm1(V x, V) { return Where(Within(x, kMaxExponent), hn::Expm1(kTag, x)); }
  static HWY_INLINE V Log(V x, V) { return Where(Between(0, x, INFINITY), hn::Log(kTag, x)); }
  static HWY_INLINE V Log1p(V x, V) { return Where(Between(-1, x, kHuge), hn::Log1p(kTag, x)); }
  static HWY_INLINE V Sin(V x, V) { return Where(Within(x, kMaxAngle), hn::Sin(kTag, x)); }
  static HWY_INLINE V Cos(V x, V) { return Where(Within(x, kMaxAngle), hn::Cos(kTag, x)); }
  static HWY_INLINE V Tan(V x, V) { return hn::Div(Sin(x, x), hn::Cos(kTag, x)); }
  static HWY_INLINE V Asin(V x, V) { return Where(Within(x, 1), hn::Asin(kTag, x)); }
  static HWY_INLINE V Acos(V x, V) { return Where(Within(x, 1), hn::Acos(kTag, x)); }
  static HWY_INLINE V Sinh(V x, V) { return Where(Within(x, kMaxExponent), hn::Sinh(kTag, x)); }
  static HWY_INLINE V Cosh(V x, V) {
    const V rising = Exp(hn::Abs(x), x);
    return hn::MulAdd(rising, Number(0.5), hn::Div(Number(0.5), rising));
  }
  static HWY_INLINE V Tanh(V x, V) { return Where(Within(x, kHuge), hn::Tanh(kTag, x)); }
  static HWY_INLINE V Asinh(V x, V) { return Where(Within(x, kHuge), hn::Asinh(kTag, x)); }
  static HWY_INLINE V Acosh(V x, V) { return Where(Between(1, x, kHuge), hn::Acosh(kTag, x)); }
  static HWY_INLINE V Atanh(V x, V) { return Where(Within(x, 1), hn::Atanh(kTag, x)); }
  static HWY_INLINE V Sigmoid(V x, V) {
    return hn::Div(Number(1), hn::Add(Number(1), Exp(hn::Neg(x), x)));
  }
  static HWY_INLINE V Silu(V x, V) { return hn::Mul(x, Sigmoid(x, x)); }
  static HWY_INLINE V Atan2(V y, V x) {
    const V half_turn = hn::IfThenElse(hn::Lt(x, Number(0)), Number(std::numbers::pi), Number(0));
    return Where(hn::And(Within(y, kHuge), Between(1 / kHuge, hn::Abs(x), kHuge)),
                 hn::Add(hn::Atan(kTag, hn::Div(y, x)), hn::CopySign(half_turn, y)));
  }
  static HWY_INLINE V LogSumExp(V x, V y) {
    const V fall = hn::Neg(hn::Abs(hn::Sub(x, y)));
    return Where(Within(fall, kMaxExponent),
                 hn::Add(hn::Max(x, y), hn::Log1p(kTag, hn::Exp(kTag, fall))));
  }
};

using Single = Functions<float>;
using Double = Functions<double>;

// The logarithm's error is multiplied by the exponent, so it is taken in double precision.
HWY_INLINE auto PowerOfMagnitude(Double::V x, Double::V y) {
  const Double::V power = Double::Exp(hn::Mul(y, Double::Log(hn::Abs(x), x)), x);
  return hn::DemoteTo(hn::Half<Floats>(), power);
}

HWY_INLINE Vector Power(Vector x, Vector y) {
  constexpr Double::Tag kWide;
  const Vector size = hn::Combine(
      Floats(), PowerOfMagnitude(hn::PromoteUpperTo(kWide, x), hn::PromoteUpperTo(kWide, y)),
      PowerOfMagnitude(hn::PromoteLowerTo(kWide, x), hn::PromoteLowerTo(kWide, y)));
  const Vector half = hn::Mul(y, Splat(0.5F));
  const Vector of_negative = Single::Where(
      hn::Eq(hn::Trunc(y), y), hn::IfThenElse(hn::Eq(hn::Trunc(half), half), size, hn::Neg(size)));
  // A ReLU leaves many zeros.
  const auto is_zero = hn::And(
      hn::Eq(hn::BitCast(hn::RebindToSigned<Floats>(), x), hn::Zero(hn::RebindToSigned<Floats>())),
      hn::RebindMask(hn::RebindToSigned<Floats>(), hn::Gt(y, Splat(0))));
  return hn::IfThenZeroElse(hn::RebindMask(Floats(), is_zero),
                            hn::IfThenElse(hn::Lt(x, Splat(0)), of_negative, size));
}

// The polynomial is a fit to erfc(x) exp(x^2) / t for x up to 9, within 2e-7 of it.
HWY_INLINE Vector ComplementOfErf(Vector x, Vector) {
  const Vector t = hn::Div(Splat(2), hn::Add(Splat(2), hn::Abs(x))), square = hn::Mul(x, x);
  const Vector scaled =
      hn::Mul(t, Polynomial(hn::Sub(t, Splat(0.5F)), 0.0155332095F, -0.0707352203F, 0.0463337584F,
                            0.0979670733F, -0.103012067F, -0.172060175F, 0.14574697F, 0.558943836F,
                            0.687160883F, 0.510791354F));
  // The exponential would magnify the rounding of the square.
  const Vector rounding = hn::MulSub(x, x, square), bell = hn::Exp(Floats(), hn::Neg(square));
  const Vector tail = hn::Mul(scaled, hn::NegMulAdd(bell, rounding, bell));
  return Single::Where(Single::Within(x, 8.9F),
                       hn::IfThenElse(hn::Lt(x, Splat(0)), hn::Sub(Splat(2), tail), tail));
}

// `gap` is 1 - x^2. The polynomial is a fit to the result over x, within 2e-7 of it.
HWY_INLINE Vector InverseErfWith(Vector x, Vector gap) {
  const Vector centred = hn::Sub(Splat(-2.5F), hn::Log(Floats(), gap));
  return Single::Where(
      hn::Gt(gap, Splat(0.0068F)),
      hn::Mul(x, Polynomial(centred, -8.66772853e-09F, 2.34085234e-08F, 4.64645487e-07F,
                            -3.46465645e-06F, -4.95721792e-06F, 0.000218351058F, -0.00125275068F,
                            -0.00417739374F, 0.246640289F, 1.50140936F)));
}
HWY_INLINE Vector InverseOfErf(Vector x, Vector) {
  return InverseErfWith(x, hn::Mul(hn::Sub(Splat(1), x), hn::Add(Splat(1), x)));
}
HWY_INLINE Vector InverseOfErfc(Vector c, Vector) {
  return InverseErfWith(hn::Sub(Splat(1), c), hn::Mul(c, hn::Sub(Splat(2), c)));
}

// A mode's name as a template argument.
template <size_t kSize>
struct ModeName {
  // NOLINTNEXTLINE(google-explicit-constructor): a literal must convert to it.
  constexpr ModeName(const char (&name)[kSize]) { std::copy_n(name, kSize, text); }
  char text[kSize]{};
};

template <ModeName kMode, typename T, size_t kArity, auto kFormula>
HWY_FLATTEN void MapChunk(const Chunk& chunk) {
  static const RealFormula reference = FindRealFormula(
      kMode.text, Codec(sdk::Tensor{.data_type = sizeof(T) == 4 ? QUERN_FLOAT32 : QUERN_FLOAT64}));
  constexpr hn::ScalableTag<T> kTag;
  constexpr auto kWidth = static_cast<int64_t>(HWY_LANES(T));
  const auto *x = static_cast<const T*>(chunk.inputs[0]),
             *y = static_cast<const T*>(chunk.inputs[kArity - 1]);
  auto* output = static_cast<T*>(chunk.output);
  for (int64_t first = 0; first < chunk.count; first += kWidth) {
    const auto lanes = static_cast<size_t>(std::min(kWidth, chunk.count - first));
    auto result = kFormula(hn::LoadN(kTag, x + first, lanes), hn::LoadN(kTag, y + first, lanes));
    if (HWY_UNLIKELY(!hn::AllFalse(kTag, hn::And(hn::IsNaN(result), hn::FirstN(kTag, lanes))))) {
      T values[kWidth];
      hn::StoreU(result, kTag, values);
      for (size_t i = 0; i < lanes; ++i) {
        if (std::isnan(values[i]))
          values[i] = static_cast<T>(reference(x[first + i], y[first + i], 0, 0));
      }
      result = hn::LoadU(kTag, values);
    }
    hn::StoreN(result, kTag, output + first, lanes);
  }
}

struct Entry {
  std::string_view mode;
  ElemwiseFunction function;
};

template <ModeName kMode, typename T, size_t kArity, auto kFormula>
constexpr Entry kEntry = {kMode.text, [](const ElemwiseBlock& block) {
                            constexpr auto kBytes = static_cast<int64_t>(sizeof(T));
                            ForEachChunk(block, {kBytes, kArity > 1 ? kBytes : 0},
                                         MapChunk<kMode, T, kArity, kFormula>);
                          }};

template <typename T, typename F = Functions<T>>
constexpr Entry kOfBothTypes[] = {
    kEntry<"SIN", T, 1, F::Sin>,     kEntry<"COS", T, 1, F::Cos>,
    kEntry<"TAN", T, 1, F::Tan>,     kEntry<"ASIN", T, 1, F::Asin>,
    kEntry<"ACOS", T, 1, F::Acos>,   kEntry<"ATAN2", T, 2, F::Atan2>,
    kEntry<"SINH", T, 1, F::Sinh>,   kEntry<"COSH", T, 1, F::Cosh>,
    kEntry<"ASINH", T, 1, F::Asinh>, kEntry<"ACOSH", T, 1, F::Acosh>,
    kEntry<"ATANH", T, 1, F::Atanh>, kEntry<"EXPM1", T, 1, F::Expm1>,
    kEntry<"LOG1P", T, 1, F::Log1p>, kEntry<"LOG_SUM_EXP", T, 2, F::LogSumExp>,
};

constexpr Entry kOfSingles[] = {
    kEntry<"POW", float, 2, Power>,
    kEntry<"ERFC", float, 1, ComplementOfErf>,
    kEntry<"ERFINV", float, 1, InverseOfErf>,
    kEntry<"ERFCINV", float, 1, InverseOfErfc>,
};

constexpr Entry kOfDoubles[] = {
    kEntry<"EXP", double, 1, Double::Exp>,
    kEntry<"LOG", double, 1, Double::Log>,
    kEntry<"TANH", double, 1, Double::Tanh>,
    kEntry<"SIGMOID", double, 1, Double::Sigmoid>,
    kEntry<"SILU", double, 1, Double::Silu>,
    // The C library's are about as quick as a formula of this accuracy would be.
    kEntry<"POW", double, 2, Double::Nowhere>,
    kEntry<"ERF", double, 1, Double::Nowhere>,
    kEntry<"GELU", double, 1, Double::Nowhere>,
};

ElemwiseFunction FindIn(std::span<const Entry> entries, std::string_view mode) {
  const auto found = std::ranges::find(entries, mode, &Entry::mode);
  return found == entries.end() ? nullptr : found->function;
}

}  // namespace

ElemwiseFunction FindTranscendental(std::string_view mode, QuernDataType type) {
  if (type != QUERN_FLOAT32 && type != QUERN_FLOAT64) return nullptr;
  const bool is_single = type == QUERN_FLOAT32;
  const ElemwiseFunction own = is_single ? FindIn(kOfSingles, mode) : FindIn(kOfDoubles, mode);
  return own != nullptr ? own
                        : FindIn(is_single ? kOfBothTypes<float> : kOfBothTypes<double>, mode);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindTranscendental);
ElemwiseFunction FindTranscendental(std::string_view mode, QuernDataType type) {
  return HWY_DYNAMIC_DISPATCH(FindTranscendental)(mode, type);
}

}  // namespace quern::cpu
#endif
