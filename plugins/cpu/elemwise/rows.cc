#include "plugins/cpu/elemwise/rows.h"

#include <utility>

#include "plugins/cpu/elemwise/transcendentals.h"
#include "plugins/cpu/loops/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/elemwise/rows.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"
#include "plugins/cpu/elemwise/reader-inl.h"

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
HWY_INLINE Vector HardSwish(Vector x) {
  return hn::Mul(x, Clamped(hn::MulAdd(x, Splat(1.0F / 6), Splat(0.5F)), {0, 1}));
}
HWY_INLINE Vector Add(Vector x, Vector y) { return hn::Add(x, y); }
HWY_INLINE Vector Subtract(Vector x, Vector y) { return hn::Sub(x, y); }
HWY_INLINE Vector Multiply(Vector x, Vector y) { return hn::Mul(x, y); }
HWY_INLINE Vector Divide(Vector x, Vector y) { return hn::Div(x, y); }
HWY_INLINE Vector Minimum(Vector x, Vector y) {
  return KeepingNan(x, hn::IfThenElse(hn::Lt(x, y), x, y));
}
HWY_INLINE Vector MultiplyAdd(Vector x, Vector y, Vector z) { return hn::MulAdd(x, y, z); }

HWY_INLINE Vector AddProducts(Vector x, Vector y, Vector z, Vector w) {
  return hn::MulAdd(x, y, hn::Mul(z, w));
}
HWY_INLINE Vector Normalize(Vector x, Vector mean, Vector scale, Vector bias) {
  return hn::MulAdd(hn::Sub(x, mean), scale, bias);
}
template <auto kActivation>
HWY_INLINE Vector AddThen(Vector x, Vector y) {
  return kActivation(hn::Add(x, y));
}

using Parameters = std::array<float, 2>;

HWY_INLINE Vector Clamp(Parameters bounds, Vector x) { return Clamped(x, {bounds[0], bounds[1]}); }
HWY_INLINE Vector WholePower(Parameters parameters, Vector x) {
  const auto exponent = static_cast<int>(parameters[0]);
  const Vector base = exponent < 0 ? hn::Div(Splat(1), x) : x;
  Vector power = Splat(1);
  for (int i = std::abs(exponent); i > 0; --i) power = hn::Mul(power, base);
  return power;
}
HWY_INLINE Vector Dequantize(Parameters parameters, Vector stored) {
  const auto [scale, zero_point] = parameters;
  return hn::Mul(hn::Sub(stored, Splat(zero_point)), Splat(scale));
}

template <typename In, auto kFormula, size_t... kInputs>
HWY_FLATTEN void MapTyped(const ElemwiseBlock& block) {
  const Parameters parameters = {static_cast<float>(block.parameters[0]),
                                 static_cast<float>(block.parameters[1])};
  int64_t rows = block.rows, count = block.count;
  const Rows inputs[] = {block.inputs[kInputs]...}, outputs = block.output;
  In copies[sizeof...(kInputs)][kLanes];
  // Rows without gaps make one long row.
  const auto is_seamless = [&](const Rows& operand) {
    return operand.row_bytes == count * operand.element_bytes;
  };
  if (is_seamless(outputs) && (is_seamless(inputs[kInputs]) && ...))
    count *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    const Reader<In> readers[] = {{inputs[kInputs], row, copies[kInputs]}...};
    auto* output = reinterpret_cast<float*>(outputs.At(row, 0).data);
    const auto compute = [&](auto access, int64_t offset) HWY_ATTR {
      if constexpr (requires(Vector x) { kFormula(parameters, x); }) {
        return kFormula(parameters, readers[kInputs].Load(access, offset)...);
      } else {
        return kFormula(readers[kInputs].Load(access, offset)...);
      }
    };
    MapVectors(count, compute, [&](Vector result, auto access, int64_t offset) HWY_ATTR {
      access.Store(result, output + offset);
    });
  }
}

template <auto kFormula, size_t... kInputs>
constexpr ElemwiseFunction kMap = MapTyped<float, kFormula, kInputs...>;

struct Entry {
  std::string_view mode;
  ElemwiseFunction function;
  QuernDataType from = QUERN_FLOAT32, to = QUERN_FLOAT32;
};

}  // namespace

ElemwiseFunction FindElemwiseFunction(std::string_view mode, QuernDataType from, QuernDataType to) {
  static constexpr Entry kEntries[] = {
      {"RELU", kMap<Relu, 0>},
      {"NEGATE", kMap<Negate, 0>},
      {"ABS", kMap<Abs, 0>},
      {"CEIL", kMap<Ceil, 0>},
      {"FLOOR", kMap<Floor, 0>},
      {"ROUND_EVEN", kMap<RoundEven, 0>},
      {"SQRT", kMap<Sqrt, 0>},
      {"EXP", kMap<Exp, 0>},
      {"LOG", kMap<Log, 0>},
      {"TANH", kMap<Tanh, 0>},
      {"ERF", kMap<Erf, 0>},
      {"GELU", kMap<Gelu, 0>},
      {"SILU", kMap<Silu, 0>},
      {"WHOLE_POWER", kMap<WholePower, 0>},
      {"CLAMP", kMap<Clamp, 0>},
      {"SIGMOID", kMap<Sigmoid, 0>},
      {"H_SWISH", kMap<HardSwish, 0>},
      {"ADD", kMap<Add, 0, 1>},
      {"SUB", kMap<Subtract, 0, 1>},
      {"MUL", kMap<Multiply, 0, 1>},
      {"TRUE_DIV", kMap<Divide, 0, 1>},
      {"MAX", kMap<Maximum, 0, 1>},
      {"MIN", kMap<Minimum, 0, 1>},
      {"FUSE_ADD_RELU", kMap<AddThen<Relu>, 0, 1>},
      {"FUSE_ADD_SIGMOID", kMap<AddThen<Sigmoid>, 0, 1>},
      {"FUSE_ADD_TANH", kMap<AddThen<Tanh>, 0, 1>},
      {"FUSE_ADD_H_SWISH", kMap<AddThen<HardSwish>, 0, 1>},
      {"FUSE_MUL_ADD3", kMap<MultiplyAdd, 0, 1, 2>},
      {"FUSE_MUL_ADD4", kMap<AddProducts, 0, 1, 2, 3>},
      {"NORMALIZE", kMap<Normalize, 0, 1, 2, 3>},
      {"DEQUANTIZE", MapTyped<int8_t, Dequantize, 0>, QUERN_INT8},
      {"DEQUANTIZE", MapTyped<uint8_t, Dequantize, 0>, QUERN_UINT8},
      {"DEQUANTIZE", MapTyped<int32_t, Dequantize, 0>, QUERN_INT32},
  };
  for (const Entry& entry : kEntries) {
    if (entry.mode == mode && entry.from == from && entry.to == to) return entry.function;
  }
  return nullptr;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindElemwiseFunction);
ElemwiseFunction FindElemwiseFunction(std::string_view mode, QuernDataType from, QuernDataType to) {
  if (const ElemwiseFunction own = HWY_DYNAMIC_DISPATCH(FindElemwiseFunction)(mode, from, to))
    return own;
  const ElemwiseFunction loop = FindArithmeticLoop(mode, from);
  return loop != nullptr ? loop : FindTranscendental(mode, from);
}

}  // namespace quern::cpu
#endif
