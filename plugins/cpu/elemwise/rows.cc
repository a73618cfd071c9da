#include "plugins/cpu/elemwise/rows.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/elemwise/rows.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector Relu(Vector x) { return Clamped(x, {.low = 0}); }
HWY_INLINE Vector Negate(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector Abs(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector Ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector Floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector RoundEven(Vector x) { return hn::Round(x); }
HWY_INLINE Vector Sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector Silu(Vector x) { return hn::Mul(x, Sigmoid(x)); }
HWY_INLINE Vector Gelu(Vector x) {
  const Vector tail =
      hn::Mul(Splat(0.5F), Erfc(hn::Mul(hn::Abs(x), Splat(std::numbers::sqrt2_v<float> / 2))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail)));
}
HWY_INLINE Vector HardSwish(Vector x) {
  return hn::Mul(x, Clamped(hn::MulAdd(x, Splat(1.0F / 6), Splat(0.5F)), {0, 1}));
}
HWY_INLINE Vector Add(Vector x, Vector y) { return hn::Add(x, y); }
HWY_INLINE Vector Subtract(Vector x, Vector y) { return hn::Sub(x, y); }
HWY_INLINE Vector Multiply(Vector x, Vector y) { return hn::Mul(x, y); }
HWY_INLINE Vector Divide(Vector x, Vector y) { return hn::Div(x, y); }
HWY_INLINE Vector Maximum(Vector x, Vector y) {
  return KeepingNan(x, hn::IfThenElse(hn::Gt(x, y), x, y));
}
HWY_INLINE Vector Minimum(Vector x, Vector y) {
  return KeepingNan(x, hn::IfThenElse(hn::Lt(x, y), x, y));
}
HWY_INLINE Vector MultiplyAdd(Vector x, Vector y, Vector z) { return hn::MulAdd(x, y, z); }

HWY_INLINE Vector AddProducts(Vector x, Vector y, Vector z, Vector w) {
  return hn::MulAdd(x, y, hn::Mul(z, w));
}
template <auto kActivation>
HWY_INLINE Vector AddThen(Vector x, Vector y) {
  return kActivation(hn::Add(x, y));
}

template <typename Access>
HWY_INLINE Vector LoadInput(const ElemwiseRow& row, size_t input, Access access, int64_t offset) {
  return row.strides[input] == 0 ? Splat(*row.inputs[input])
                                 : access.Load(row.inputs[input] + offset);
}

template <auto kFormula, size_t... kInputs>
void MapRow(const ElemwiseRow& shared) {
  const ElemwiseRow row = shared;
  ForEachVector(row.count, [&](auto access, int64_t offset) HWY_ATTR {
    access.Store(kFormula(LoadInput(row, kInputs, access, offset)...), row.output + offset);
  });
}

void ClampRow(const ElemwiseRow& shared) {
  const ElemwiseRow row = shared;
  ForEachVector(row.count, [&](auto access, int64_t offset) HWY_ATTR {
    access.Store(Clamped(LoadInput(row, 0, access, offset), {row.parameters[0], row.parameters[1]}),
                 row.output + offset);
  });
}

void WholePowerRow(const ElemwiseRow& shared) {
  const ElemwiseRow row = shared;
  const auto exponent = static_cast<int>(row.parameters[0]);
  ForEachVector(row.count, [&](auto access, int64_t offset) HWY_ATTR {
    const Vector x = LoadInput(row, 0, access, offset),
                 base = exponent < 0 ? hn::Div(Splat(1), x) : x;
    Vector power = Splat(1);
    for (int i = std::abs(exponent); i > 0; --i) power = hn::Mul(power, base);
    access.Store(power, row.output + offset);
  });
}

}  // namespace

ElemwiseRowFunction FindElemwiseRowFunction(std::string_view mode) {
  static constexpr std::pair<std::string_view, ElemwiseRowFunction> kFunctions[] = {
      {"RELU", MapRow<Relu, 0>},
      {"NEGATE", MapRow<Negate, 0>},
      {"ABS", MapRow<Abs, 0>},
      {"CEIL", MapRow<Ceil, 0>},
      {"FLOOR", MapRow<Floor, 0>},
      {"ROUND_EVEN", MapRow<RoundEven, 0>},
      {"SQRT", MapRow<Sqrt, 0>},
      {"EXP", MapRow<Exp, 0>},
      {"LOG", MapRow<Log, 0>},
      {"TANH", MapRow<Tanh, 0>},
      {"ERF", MapRow<Erf, 0>},
      {"GELU", MapRow<Gelu, 0>},
      {"SILU", MapRow<Silu, 0>},
      {"WHOLE_POWER", WholePowerRow},
      {"CLAMP", ClampRow},
      {"SIGMOID", MapRow<Sigmoid, 0>},
      {"H_SWISH", MapRow<HardSwish, 0>},
      {"ADD", MapRow<Add, 0, 1>},
      {"SUB", MapRow<Subtract, 0, 1>},
      {"MUL", MapRow<Multiply, 0, 1>},
      {"TRUE_DIV", MapRow<Divide, 0, 1>},
      {"MAX", MapRow<Maximum, 0, 1>},
      {"MIN", MapRow<Minimum, 0, 1>},
      {"FUSE_ADD_RELU", MapRow<AddThen<Relu>, 0, 1>},
      {"FUSE_ADD_SIGMOID", MapRow<AddThen<Sigmoid>, 0, 1>},
      {"FUSE_ADD_TANH", MapRow<AddThen<Tanh>, 0, 1>},
      {"FUSE_ADD_H_SWISH", MapRow<AddThen<HardSwish>, 0, 1>},
      {"FUSE_MUL_ADD3", MapRow<MultiplyAdd, 0, 1, 2>},
      {"FUSE_MUL_ADD4", MapRow<AddProducts, 0, 1, 2, 3>},
  };
  for (const auto& [name, function] : kFunctions) {
    if (name == mode) return function;
  }
  return nullptr;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindElemwiseRowFunction);
ElemwiseRowFunction FindElemwiseRowFunction(std::string_view mode) {
  return HWY_DYNAMIC_DISPATCH(FindElemwiseRowFunction)(mode);
}

}  // namespace quern::cpu
#endif
