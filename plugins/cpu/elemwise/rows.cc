#include "plugins/cpu/elemwise/rows.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/elemwise/rows.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// These need highway.h first.
#include "hwy/contrib/math/math-inl.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector KeepingNan(Vector source, Vector result) {
  return hn::IfThenElse(hn::IsNaN(source), source, result);
}

HWY_INLINE Vector Sigmoid(Vector x) {
  // The exponent is never positive, so nothing overflows.
  const Vector small = hn::Exp(Floats(), hn::Neg(hn::Min(hn::Abs(x), Splat(104))));
  const Vector numerator = hn::IfThenElse(hn::Lt(x, Splat(0)), small, Splat(1));
  return KeepingNan(x, hn::Div(numerator, hn::Add(Splat(1), small)));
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
    access.Store(Clamped(LoadInput(row, 0, access, offset), row.clamp), row.output + offset);
  });
}

}  // namespace

ElemwiseRowFunction FindElemwiseRowFunction(std::string_view mode) {
  static constexpr std::pair<std::string_view, ElemwiseRowFunction> kFunctions[] = {
      {"RELU", ClampRow},
      {"CLAMP", ClampRow},
      {"SIGMOID", MapRow<Sigmoid, 0>},
      {"H_SWISH", MapRow<HardSwish, 0>},
      {"ADD", MapRow<Add, 0, 1>},
      {"SUB", MapRow<Subtract, 0, 1>},
      {"MUL", MapRow<Multiply, 0, 1>},
      {"TRUE_DIV", MapRow<Divide, 0, 1>},
      {"MAX", MapRow<Maximum, 0, 1>},
      {"MIN", MapRow<Minimum, 0, 1>},
      {"FUSE_MUL_ADD3", MapRow<MultiplyAdd, 0, 1, 2>},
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
