#include "plugins/cpu/elemwise/formulas.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "plugins/sdk/extremes.h"

namespace quern::cpu {
namespace {

using sdk::Greater;
using sdk::Lesser;
using D = double;
using Operands = const std::array<Wide, 4>&;

constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
// Newton's method has converged well before.
constexpr int kIterations = 12;

double Relu(double x) { return x < 0 ? 0 : x; }
double Sigmoid(double x) { return std::exp(std::min(x, 0.0)) / (1 + std::exp(-std::abs(x))); }
double HardSwish(double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }

// For |x| <= 0.5.
double InverseErfNearZero(double x) {
  double y = x / kErfSlope;
  for (int i = 0; i < kIterations; ++i) y -= (std::erf(y) - x) / (kErfSlope * std::exp(-y * y));
  return y;
}

double InverseErfc(double c) {
  if (c > 1.5) return -InverseErfc(2 - c);
  if (c >= 0.5) return InverseErfNearZero(1 - c);
  if (c == 0) return INFINITY;
  // On the logarithm, which stays well scaled far into the tail.
  double y = 0.95 * std::sqrt(-std::log(c));
  for (int i = 0; i < kIterations; ++i)
    y += std::log(std::erfc(y) / c) * std::erfc(y) / (kErfSlope * std::exp(-y * y));
  return y;
}

double InverseErf(double x) {
  return std::abs(x) <= 0.5 ? InverseErfNearZero(x)
                            : std::copysign(InverseErfc(1 - std::abs(x)), x);
}

double FloorMod(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

double LogSumExp(double x, double y) {
  // Equal infinities would subtract to NaN.
  return x == y ? x + std::numbers::ln2 : Greater(x, y) + std::log1p(std::exp(-std::abs(x - y)));
}

constexpr std::pair<std::string_view, RealFormula> kRealFormulas[] = {
    {"RELU", [](D x, D, D, D) { return Relu(x); }},
    {"NEGATE", [](D x, D, D, D) { return -x; }},
    {"ABS", [](D x, D, D, D) { return std::abs(x); }},
    {"CLAMP", [](D x, D low, D high, D) { return Lesser(Greater(x, low), high); }},
    {"POW_C", [](D x, D exponent, D, D) { return std::pow(x, exponent); }},
    {"ACOS", [](D x, D, D, D) { return std::acos(x); }},
    {"ASIN", [](D x, D, D, D) { return std::asin(x); }},
    {"TAN", [](D x, D, D, D) { return std::tan(x); }},
    {"SINH", [](D x, D, D, D) { return std::sinh(x); }},
    {"COSH", [](D x, D, D, D) { return std::cosh(x); }},
    {"ASINH", [](D x, D, D, D) { return std::asinh(x); }},
    {"ACOSH", [](D x, D, D, D) { return std::acosh(x); }},
    {"ATANH", [](D x, D, D, D) { return std::atanh(x); }},
    {"CEIL", [](D x, D, D, D) { return std::ceil(x); }},
    {"COS", [](D x, D, D, D) { return std::cos(x); }},
    {"ERF", [](D x, D, D, D) { return std::erf(x); }},
    {"ERFC", [](D x, D, D, D) { return std::erfc(x); }},
    {"ERFCINV", [](D x, D, D, D) { return InverseErfc(x); }},
    {"ERFINV", [](D x, D, D, D) { return InverseErf(x); }},
    {"EXP", [](D x, D, D, D) { return std::exp(x); }},
    {"EXPM1", [](D x, D, D, D) { return std::expm1(x); }},
    {"FAST_TANH", [](D x, D, D, D) { return x * (27 + x * x) / (27 + 9 * x * x); }},
    {"FLOOR", [](D x, D, D, D) { return std::floor(x); }},
    {"GELU", [](D x, D, D, D) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {"H_SWISH", [](D x, D, D, D) { return HardSwish(x); }},
    {"LOG", [](D x, D, D, D) { return std::log(x); }},
    {"LOG1P", [](D x, D, D, D) { return std::log1p(x); }},
    {"ROUND", [](D x, D, D, D) { return std::round(x); }},
    {"ROUND_EVEN", [](D x, D, D, D) { return std::nearbyint(x); }},
    {"SIGMOID", [](D x, D, D, D) { return Sigmoid(x); }},
    {"SILU", [](D x, D, D, D) { return x * Sigmoid(x); }},
    {"SIN", [](D x, D, D, D) { return std::sin(x); }},
    {"SQRT", [](D x, D, D, D) { return std::sqrt(x); }},
    {"TANH", [](D x, D, D, D) { return std::tanh(x); }},
    {"ADD", [](D x, D y, D, D) { return x + y; }},
    {"SUB", [](D x, D y, D, D) { return x - y; }},
    {"MUL", [](D x, D y, D, D) { return x * y; }},
    {"MAX", [](D x, D y, D, D) { return Greater(x, y); }},
    {"MIN", [](D x, D y, D, D) { return Lesser(x, y); }},
    {"TRUE_DIV", [](D x, D y, D, D) { return x / y; }},
    {"FLOOR_DIV", [](D x, D y, D, D) { return std::floor(x / y); }},
    {"TRUNC_DIV", [](D x, D y, D, D) { return std::trunc(x / y); }},
    {"MOD", [](D x, D y, D, D) { return std::fmod(x, y); }},
    {"FLOOR_MOD", [](D x, D y, D, D) { return FloorMod(x, y); }},
    {"SWITCH_GT0", [](D x, D y, D, D) { return x > 0 ? y : 0; }},
    {"LT", [](D x, D y, D, D) -> D { return x < y; }},
    {"LEQ", [](D x, D y, D, D) -> D { return x <= y; }},
    {"EQ", [](D x, D y, D, D) -> D { return x == y; }},
    {"POW", [](D x, D y, D, D) { return std::pow(x, y); }},
    {"ATAN2", [](D x, D y, D, D) { return std::atan2(x, y); }},
    {"LOG_SUM_EXP", [](D x, D y, D, D) { return LogSumExp(x, y); }},
    {"FUSE_ADD_RELU", [](D x, D y, D, D) { return Relu(x + y); }},
    {"FUSE_ADD_SIGMOID", [](D x, D y, D, D) { return Sigmoid(x + y); }},
    {"FUSE_ADD_TANH", [](D x, D y, D, D) { return std::tanh(x + y); }},
    {"FUSE_ADD_H_SWISH", [](D x, D y, D, D) { return HardSwish(x + y); }},
    {"COND_LEQ_MOV", [](D x, D y, D z, D) { return x <= y ? z : 0; }},
    {"FUSE_MUL_ADD3", [](D x, D y, D z, D) { return x * y + z; }},
    {"FUSE_MUL_ADD4", [](D x, D y, D z, D w) { return x * y + z * w; }},
};

// A whole quotient follows from the quotient as the type rounds it: 0.5 / 0.1 is 5 in float32, but
// just under 5 if the same operands are divided in double precision.
constexpr std::pair<std::string_view, RealFormula> kFloat32Formulas[] = {
    {"FLOOR_DIV", [](D x, D y, D, D) -> D { return std::floor(static_cast<float>(x / y)); }},
    {"TRUNC_DIV", [](D x, D y, D, D) -> D { return std::trunc(static_cast<float>(x / y)); }},
};

// Only the low 64 bits matter, and two uint64 could overflow a Wide.
Wide Multiply(Wide x, Wide y) {
  const uint64_t low_bits = static_cast<uint64_t>(x) * static_cast<uint64_t>(y);
  return low_bits;
}

Wide FloorDivide(Wide x, Wide y) {
  return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

// A negative exponent gives the reciprocal, truncated.
Wide IntegerPower(Wide base, Wide exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Wide power = 1;
  for (; exponent != 0; exponent /= 2, base = Multiply(base, base)) {
    if (exponent % 2 != 0) power = Multiply(power, base);
  }
  return power;
}

// A shift by the type's width or more, or by a negative count, shifts everything out.
int ShiftCount(Wide count, const Codec& type) {
  return count < 0 || count > type.bits() ? type.bits() : static_cast<int>(count);
}

Wide RoundedHighProduct(Operands v, const Codec& type) {
  if (type.is_signed()) {
    return std::min((v[0] * v[1] + (Wide{1} << (type.bits() - 2))) >> (type.bits() - 1),
                    type.Highest());
  }
  using Unsigned = unsigned __int128;
  return static_cast<Wide>(
      (static_cast<Unsigned>(v[0]) * v[1] + (Unsigned{1} << (type.bits() - 1))) >> type.bits());
}

constexpr std::pair<std::string_view, IntegerFormula> kIntegerFormulas[] = {
    {"RELU", [](Operands v, const Codec&) { return std::max<Wide>(v[0], 0); }},
    {"NEGATE", [](Operands v, const Codec&) { return -v[0]; }},
    {"ABS", [](Operands v, const Codec&) { return v[0] < 0 ? -v[0] : v[0]; }},
    {"NOT", [](Operands v, const Codec&) { return 1 - v[0]; }},
    {"ADD", [](Operands v, const Codec&) { return v[0] + v[1]; }},
    {"SUB", [](Operands v, const Codec&) { return v[0] - v[1]; }},
    {"MUL", [](Operands v, const Codec&) { return Multiply(v[0], v[1]); }},
    {"MAX", [](Operands v, const Codec&) { return std::max(v[0], v[1]); }},
    {"MIN", [](Operands v, const Codec&) { return std::min(v[0], v[1]); }},
    {"FLOOR_DIV", [](Operands v, const Codec&) { return FloorDivide(v[0], v[1]); }},
    {"TRUNC_DIV", [](Operands v, const Codec&) { return v[1] == 0 ? 0 : v[0] / v[1]; }},
    {"MOD", [](Operands v, const Codec&) { return v[1] == 0 ? 0 : v[0] % v[1]; }},
    {"FLOOR_MOD",
     [](Operands v, const Codec&) {
       return v[1] == 0 ? 0 : v[0] - FloorDivide(v[0], v[1]) * v[1];
     }},
    {"POW", [](Operands v, const Codec&) { return IntegerPower(v[0], v[1]); }},
    {"SWITCH_GT0", [](Operands v, const Codec&) { return v[0] > 0 ? v[1] : 0; }},
    {"FUSE_ADD_RELU",
     [](Operands v, const Codec& type) { return std::max<Wide>(type.Wrapped(v[0] + v[1]), 0); }},
    {"LT", [](Operands v, const Codec&) -> Wide { return v[0] < v[1]; }},
    {"LEQ", [](Operands v, const Codec&) -> Wide { return v[0] <= v[1]; }},
    {"EQ", [](Operands v, const Codec&) -> Wide { return v[0] == v[1]; }},
    {"SHL", [](Operands v, const Codec& type) { return v[0] << ShiftCount(v[1], type); }},
    {"SHR", [](Operands v, const Codec& type) { return v[0] >> ShiftCount(v[1], type); }},
    {"RMULH", RoundedHighProduct},
    {"AND", [](Operands v, const Codec&) { return v[0] & v[1]; }},
    {"OR", [](Operands v, const Codec&) { return v[0] | v[1]; }},
    {"XOR", [](Operands v, const Codec&) { return v[0] ^ v[1]; }},
    {"COND_LEQ_MOV", [](Operands v, const Codec&) { return v[0] <= v[1] ? v[2] : 0; }},
    {"FUSE_MUL_ADD3", [](Operands v, const Codec&) { return Multiply(v[0], v[1]) + v[2]; }},
    {"FUSE_MUL_ADD4",
     [](Operands v, const Codec&) { return Multiply(v[0], v[1]) + Multiply(v[2], v[3]); }},
};

template <typename Table>
auto Find(const Table& table, std::string_view mode) {
  const auto found = std::ranges::find(table, mode, [](const auto& entry) { return entry.first; });
  return found == std::end(table) ? nullptr : found->second;
}

}  // namespace

RealFormula FindRealFormula(std::string_view mode, const Codec& type) {
  const RealFormula narrow = type.type() == QUERN_FLOAT64 ? nullptr : Find(kFloat32Formulas, mode);
  return narrow != nullptr ? narrow : Find(kRealFormulas, mode);
}

IntegerFormula FindIntegerFormula(std::string_view mode) { return Find(kIntegerFormulas, mode); }

}  // namespace quern::cpu
