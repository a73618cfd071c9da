// The formulas mean what those of elemwise/formulas.cc do.
#include <algorithm>
#include <cmath>
#include <span>
#include <type_traits>
#include <utility>

#include "plugins/cpu/elemwise/chunks.h"
#include "plugins/cpu/loops/elements.h"
#include "plugins/cpu/loops/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/loops/arithmetic.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

template <auto kFormula, typename Result, typename... Inputs, size_t... kIndices>
HWY_INLINE void MapInputs(const Chunk& chunk, std::index_sequence<kIndices...>) {
  const std::array<const void*, 4> inputs = chunk.inputs;
  auto* output = static_cast<Result*>(chunk.output);
  const int64_t count = chunk.count;
  QUERN_INDEPENDENT for (int64_t i = 0; i < count; ++i) output[i] =
      kFormula(static_cast<const Inputs*>(inputs[kIndices])[i]...);
}

// A loop with the types of a formula's parameters and result.
template <auto kFormula>
struct Loop;
template <typename Result, typename... Inputs, Result (*kFormula)(Inputs...)>
struct Loop<kFormula> {
  static void MapChunk(const Chunk& chunk) {
    MapInputs<kFormula, Result, Inputs...>(chunk, std::index_sequence_for<Inputs...>());
  }
  static void Map(const ElemwiseBlock& block) {
    ForEachChunk(block, {sizeof(Inputs)...}, MapChunk);
  }
};

struct Entry {
  std::string_view mode;
  ElemwiseFunction function;
};
template <auto kFormula>
constexpr ElemwiseFunction kLoop = Loop<kFormula>::Map;

template <typename T>
struct Comparisons {
  static HWY_INLINE uint8_t Less(T x, T y) { return x < y; }
  static HWY_INLINE uint8_t LessOrEqual(T x, T y) { return x <= y; }
  static HWY_INLINE uint8_t Equal(T x, T y) { return x == y; }
  static HWY_INLINE T Relu(T x) { return x < T() ? T() : x; }
  static HWY_INLINE T Switch(T x, T y) { return x > 0 ? y : T(); }
  static HWY_INLINE T Move(T x, T y, T z) { return x <= y ? z : T(); }
  // NOLINTBEGIN(misc-redundant-expression): NaN spreads.
  static HWY_INLINE T Max(T x, T y) { return x != x ? x : x > y ? x : y; }
  static HWY_INLINE T Min(T x, T y) { return x != x ? x : x < y ? x : y; }
  // NOLINTEND(misc-redundant-expression)

  static constexpr Entry kEntries[] = {{"LT", kLoop<Less>},           {"LEQ", kLoop<LessOrEqual>},
                                       {"EQ", kLoop<Equal>},          {"RELU", kLoop<Relu>},
                                       {"SWITCH_GT0", kLoop<Switch>}, {"COND_LEQ_MOV", kLoop<Move>},
                                       {"MAX", kLoop<Max>},           {"MIN", kLoop<Min>}};
};

// For floats, and for unsigned integers. Those wrap, and so serve signed ones too.
template <typename T>
struct Sums {
  // A narrow integer would be promoted to a signed one, whose product could overflow.
  using Promoted = decltype(T() * 1U);
  static HWY_INLINE T Negate(T x) { return static_cast<T>(-Promoted{x}); }
  static HWY_INLINE T Add(T x, T y) { return static_cast<T>(x + y); }
  static HWY_INLINE T Subtract(T x, T y) { return static_cast<T>(x - y); }
  static HWY_INLINE T Multiply(T x, T y) { return static_cast<T>(Promoted{x} * y); }
  static HWY_INLINE T MultiplyAdd(T x, T y, T z) { return Add(Multiply(x, y), z); }
  static HWY_INLINE T AddProducts(T x, T y, T z, T w) {
    return Add(Multiply(x, y), Multiply(z, w));
  }

  static constexpr Entry kEntries[] = {{"NEGATE", kLoop<Negate>},
                                       {"ADD", kLoop<Add>},
                                       {"SUB", kLoop<Subtract>},
                                       {"MUL", kLoop<Multiply>},
                                       {"FUSE_MUL_ADD3", kLoop<MultiplyAdd>},
                                       {"FUSE_MUL_ADD4", kLoop<AddProducts>}};
};

// For unsigned integers, on behalf of every type of their size.
template <typename T>
struct Bits {
  static HWY_INLINE T And(T x, T y) { return x & y; }
  static HWY_INLINE T Or(T x, T y) { return x | y; }
  static HWY_INLINE T Xor(T x, T y) { return x ^ y; }
  // A negative count is a large one here.
  static HWY_INLINE T ShiftLeft(T x, T count) {
    const auto shifted = static_cast<T>(x << (count % (8 * sizeof(T))));
    return count < 8 * sizeof(T) ? shifted : T();
  }
  static HWY_INLINE T Select(uint8_t condition, T x, T y) { return condition != 0 ? x : y; }

  static constexpr Entry kEntries[] = {{"AND", kLoop<And>},
                                       {"OR", kLoop<Or>},
                                       {"XOR", kLoop<Xor>},
                                       {"SHL", kLoop<ShiftLeft>},
                                       {"SELECT", kLoop<Select>}};
};

template <typename T>
struct Integers {
  using Unsigned = std::make_unsigned_t<T>;
  using Wrapping = Sums<Unsigned>;
  static constexpr Unsigned kBits = 8 * sizeof(T);

  static HWY_INLINE bool IsNegative(T x) { return x < T(); }
  static HWY_INLINE T Abs(T x) { return IsNegative(x) ? static_cast<T>(Wrapping::Negate(x)) : x; }
  static HWY_INLINE T ShiftRight(T x, T count) {
    const auto shifted = static_cast<T>(x >> (static_cast<Unsigned>(count) % kBits));
    return static_cast<Unsigned>(count) < kBits ? shifted : static_cast<T>(IsNegative(x) ? -1 : 0);
  }
  static HWY_INLINE T Quotient(T x, T y) {
    const bool negates = std::is_signed_v<T> && y == static_cast<T>(-1);
    const T divisor = y == 0 || negates ? T{1} : y;
    // No processor divides vectors of integers, and the quotient of these floats truncates exactly.
    using Exact =
        std::conditional_t<sizeof(T) <= 2, float, std::conditional_t<sizeof(T) == 4, double, T>>;
    const auto quotient = static_cast<T>(static_cast<Exact>(x) / static_cast<Exact>(divisor));
    return y == 0 ? T() : negates ? static_cast<T>(Wrapping::Negate(quotient)) : quotient;
  }
  static HWY_INLINE T Remainder(T x, T y) {
    const auto rest = static_cast<T>(Wrapping::Subtract(x, Wrapping::Multiply(Quotient(x, y), y)));
    return y == 0 ? T() : rest;
  }
  static HWY_INLINE bool RoundsUp(T rest, T y) {
    return rest != 0 && IsNegative(rest) != IsNegative(y);
  }
  static HWY_INLINE T FloorQuotient(T x, T y) {
    return static_cast<T>(Quotient(x, y) - (RoundsUp(Remainder(x, y), y) ? 1 : 0));
  }
  static HWY_INLINE T FloorRemainder(T x, T y) {
    const T rest = Remainder(x, y);
    return static_cast<T>(rest + (RoundsUp(rest, y) ? y : T()));
  }
  static HWY_INLINE T Power(T x, T exponent) {
    if (IsNegative(exponent) && Abs(x) != 1) return 0;
    Unsigned power = 1, base = x;
    for (auto rest = static_cast<Unsigned>(exponent); rest != 0;
         rest /= 2, base = Wrapping::Multiply(base, base))
      power = rest % 2 != 0 ? Wrapping::Multiply(power, base) : power;
    return static_cast<T>(power);
  }

  static constexpr Entry kEntries[] = {{"ABS", kLoop<Abs>},
                                       {"SHR", kLoop<ShiftRight>},
                                       {"TRUNC_DIV", kLoop<Quotient>},
                                       {"MOD", kLoop<Remainder>},
                                       {"FLOOR_DIV", kLoop<FloorQuotient>},
                                       {"FLOOR_MOD", kLoop<FloorRemainder>},
                                       {"POW", kLoop<Power>}};
};

template <typename T>
struct Reals {
  static HWY_INLINE T Abs(T x) { return std::abs(x); }
  static HWY_INLINE T Ceil(T x) { return std::ceil(x); }
  static HWY_INLINE T Floor(T x) { return std::floor(x); }
  static HWY_INLINE T Round(T x) { return std::round(x); }
  static HWY_INLINE T RoundEven(T x) { return std::nearbyint(x); }
  static HWY_INLINE T Sqrt(T x) { return std::sqrt(x); }
  static HWY_INLINE T Divide(T x, T y) { return x / y; }
  static HWY_INLINE T FloorQuotient(T x, T y) { return std::floor(x / y); }
  static HWY_INLINE T Quotient(T x, T y) { return std::trunc(x / y); }
  static HWY_INLINE T Remainder(T x, T y) { return std::fmod(x, y); }
  static HWY_INLINE T FloorRemainder(T x, T y) {
    const T rest = std::fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
  }
  static HWY_INLINE T FastTanh(T x) {
    const double wide = x;
    return static_cast<T>(wide * (27 + wide * wide) / (27 + 9 * wide * wide));
  }

  static constexpr Entry kEntries[] = {{"ABS", kLoop<Abs>},
                                       {"CEIL", kLoop<Ceil>},
                                       {"FLOOR", kLoop<Floor>},
                                       {"ROUND", kLoop<Round>},
                                       {"ROUND_EVEN", kLoop<RoundEven>},
                                       {"SQRT", kLoop<Sqrt>},
                                       {"TRUE_DIV", kLoop<Divide>},
                                       {"FLOOR_DIV", kLoop<FloorQuotient>},
                                       {"TRUNC_DIV", kLoop<Quotient>},
                                       {"MOD", kLoop<Remainder>},
                                       {"FLOOR_MOD", kLoop<FloorRemainder>},
                                       {"FAST_TANH", kLoop<FastTanh>}};
};

struct Logic {
  static HWY_INLINE uint8_t Of(uint8_t x) { return x != 0; }
  static HWY_INLINE uint8_t Not(uint8_t x) { return x == 0; }
  static HWY_INLINE uint8_t And(uint8_t x, uint8_t y) { return Of(x) & Of(y); }
  static HWY_INLINE uint8_t Or(uint8_t x, uint8_t y) { return Of(x | y); }
  static HWY_INLINE uint8_t Xor(uint8_t x, uint8_t y) { return Of(x) ^ Of(y); }
  static HWY_INLINE uint8_t Less(uint8_t x, uint8_t y) { return Not(x) & Of(y); }
  static HWY_INLINE uint8_t LessOrEqual(uint8_t x, uint8_t y) { return Not(x) | Of(y); }
  static HWY_INLINE uint8_t Equal(uint8_t x, uint8_t y) { return Not(x) ^ Of(y); }
};
constexpr Entry kLogic[] = {{"NOT", kLoop<Logic::Not>}, {"AND", kLoop<Logic::And>},
                            {"OR", kLoop<Logic::Or>},   {"XOR", kLoop<Logic::Xor>},
                            {"LT", kLoop<Logic::Less>}, {"LEQ", kLoop<Logic::LessOrEqual>},
                            {"EQ", kLoop<Logic::Equal>}};

ElemwiseFunction FindIn(std::string_view mode,
                        std::initializer_list<std::span<const Entry>> tables) {
  for (const std::span<const Entry> table : tables) {
    if (const auto found = std::ranges::find(table, mode, &Entry::mode); found != table.end())
      return found->function;
  }
  return nullptr;
}

template <typename T>
ElemwiseFunction FindFor(std::string_view mode) {
  using Unsigned = hwy::UnsignedFromSize<sizeof(T)>;
  if (mode == "SELECT") return FindIn(mode, {Bits<Unsigned>::kEntries});
  if constexpr (std::is_floating_point_v<T>) {
    return FindIn(mode, {Comparisons<T>::kEntries, Sums<T>::kEntries, Reals<T>::kEntries});
  } else if constexpr (std::is_integral_v<T>) {
    return FindIn(mode, {Comparisons<T>::kEntries, Sums<Unsigned>::kEntries,
                         Bits<Unsigned>::kEntries, Integers<T>::kEntries});
  } else {
    return std::is_same_v<T, BoolByte> ? FindIn(mode, {kLogic}) : nullptr;
  }
}

}  // namespace

ElemwiseFunction FindArithmeticLoop(std::string_view mode, QuernDataType type) {
  return WithElementType(type, [mode]<typename T>(T) { return FindFor<T>(mode); });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindArithmeticLoop);
ElemwiseFunction FindArithmeticLoop(std::string_view mode, QuernDataType type) {
  return HWY_DYNAMIC_DISPATCH(FindArithmeticLoop)(mode, type);
}

}  // namespace quern::cpu
#endif
