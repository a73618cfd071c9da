// The Elemwise modes on integers and bools.
#pragma once

#include "plugins/cuda/common/codec.cuh"
#include "plugins/cuda/elemwise/formulas.cuh"

namespace quern::cuda {

// The result for the operands x, y, z and w, which is then wrapped to its type.
#define QUERN_INTEGER_FORMULAS(F)                                      \
  F(ADD, Wrapping(x) + y)                                              \
  F(SUB, Wrapping(x) - y)                                              \
  F(MUL, Wrapping(x) * y)                                              \
  F(NEGATE, -Wrapping(x))                                              \
  F(ABS, x < 0 ? -Wrapping(x) : x)                                     \
  F(RELU, x < 0 ? 0 : x)                                               \
  F(MAX, x < y ? y : x)                                                \
  F(MIN, x < y ? x : y)                                                \
  F(LT, x < y)                                                         \
  F(LEQ, x <= y)                                                       \
  F(EQ, x == y)                                                        \
  F(NOT, x == 0)                                                       \
  F(AND, x& y)                                                         \
  F(OR, x | y)                                                         \
  F(XOR, x ^ y)                                                        \
  F(TRUNC_DIV, Quotient(x, y))                                         \
  F(FLOOR_DIV, FloorQuotient(x, y))                                    \
  F(MOD, y == 0 ? 0 : x - Quotient(x, y) * y)                          \
  F(FLOOR_MOD, y == 0 ? 0 : x - FloorQuotient(x, y) * y)               \
  F(POW, Power(x, y))                                                  \
  F(SHL, y < 0 || y >= type.bits() ? 0 : Wrapping(x) << y)             \
  F(SHR, x >> (y < 0 || y >= type.bits() ? 63 : y))                    \
  F(SWITCH_GT0, x > 0 ? y : 0)                                         \
  F(COND_LEQ_MOV, x <= y ? z : 0)                                      \
  F(FUSE_ADD_RELU, std::max<Cell>(type.OfInteger(Wrapping(x) + y), 0)) \
  F(FUSE_MUL_ADD3, Wrapping(x) * y + z)                                \
  F(FUSE_MUL_ADD4, Wrapping(x) * y + Wrapping(z) * w)

enum class IntegerFormula { QUERN_INTEGER_FORMULAS(QUERN_FORMULA_ID) };
inline constexpr std::string_view kIntegerFormulaNames[] = {
    QUERN_INTEGER_FORMULAS(QUERN_FORMULA_NAME)};

constexpr uint64_t Wrapping(int64_t x) { return static_cast<uint64_t>(x); }

constexpr uint64_t Quotient(int64_t x, int64_t y) {
  return y == 0 ? 0 : y == -1 ? -Wrapping(x) : x / y;
}

constexpr uint64_t FloorQuotient(int64_t x, int64_t y) {
  const uint64_t quotient = Quotient(x, y);
  return quotient - (y != 0 && quotient * y != Wrapping(x) && (x < 0) != (y < 0) ? 1 : 0);
}

// A negative exponent gives the reciprocal, truncated.
constexpr uint64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1;
  for (uint64_t square = base; exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) power *= square;
  }
  return power;
}

__device__ inline uint64_t Evaluate(IntegerFormula formula, const Codec& type, int64_t x, int64_t y,
                                    int64_t z, int64_t w) {
  using Formula = IntegerFormula;
  switch (formula) { QUERN_INTEGER_FORMULAS(QUERN_FORMULA_CASE) }
  return 0;
}

}  // namespace quern::cuda
