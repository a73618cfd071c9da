// Each Elemwise mode on floats.
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <numbers>
#include <string_view>

#include "plugins/sdk/epilogue.h"
#include "plugins/sdk/extremes.h"

namespace quern::cuda {

// The name, and the result for the operands x, y, z and w. A mode's parameters follow its inputs.
// These are inlined for each lane.
#define QUERN_CHEAP_FORMULAS(F)                \
  F(ADD, x + y)                                \
  F(SUB, x - y)                                \
  F(MUL, x* y)                                 \
  F(RELU, Relu(x))                             \
  F(CLAMP, sdk::Lesser(sdk::Greater(x, y), z)) \
  F(MAX, sdk::Greater(x, y))                   \
  F(MIN, sdk::Lesser(x, y))                    \
  F(NEGATE, -x)                                \
  F(ABS, fabsf(x))                             \
  F(FUSE_ADD_RELU, Relu(x + y))                \
  F(FUSE_MUL_ADD3, fmaf(x, y, z))              \
  F(FUSE_MUL_ADD4, fmaf(x, y, z* w))           \
  F(LT, x < y ? 1 : 0)                         \
  F(LEQ, x <= y ? 1 : 0)                       \
  F(EQ, x == y ? 1 : 0)                        \
  F(SWITCH_GT0, x > 0 ? y : 0)                 \
  F(COND_LEQ_MOV, x <= y ? z : 0)

#define QUERN_COSTLY_FORMULAS(F)                           \
  F(TRUE_DIV, x / y)                                       \
  F(FLOOR_DIV, floorf(x / y))                              \
  F(TRUNC_DIV, truncf(x / y))                              \
  F(MOD, fmodf(x, y))                                      \
  F(FLOOR_MOD, FloorMod(x, y))                             \
  F(POW, powf(x, y))                                       \
  F(POW_C, y == 2 ? x * x : powf(x, y))                    \
  F(ACOS, acosf(x))                                        \
  F(ASIN, asinf(x))                                        \
  F(ACOSH, acoshf(x))                                      \
  F(ASINH, asinhf(x))                                      \
  F(ATANH, atanhf(x))                                      \
  F(COSH, coshf(x))                                        \
  F(SINH, sinhf(x))                                        \
  F(TAN, tanf(x))                                          \
  F(ATAN2, atan2f(x, y))                                   \
  F(CEIL, ceilf(x))                                        \
  F(COS, cosf(x))                                          \
  F(ERF, erff(x))                                          \
  F(ERFC, erfcf(x))                                        \
  F(ERFCINV, erfcinvf(x))                                  \
  F(ERFINV, erfinvf(x))                                    \
  F(EXP, expf(x))                                          \
  F(EXPM1, expm1f(x))                                      \
  F(FAST_TANH, x * (27 + x * x) / (27 + 9 * x * x))        \
  F(FLOOR, floorf(x))                                      \
  F(GELU, x* erfcf(-x / std::numbers::sqrt2_v<float>) / 2) \
  F(H_SWISH, sdk::HardSwish(x))                            \
  F(LOG, logf(x))                                          \
  F(LOG1P, log1pf(x))                                      \
  F(LOG_SUM_EXP, LogSumExp(x, y))                          \
  F(ROUND, roundf(x))                                      \
  F(ROUND_EVEN, rintf(x))                                  \
  F(SIGMOID, Sigmoid(x))                                   \
  F(SILU, x* Sigmoid(x))                                   \
  F(SIN, sinf(x))                                          \
  F(SQRT, sqrtf(x))                                        \
  F(TANH, tanhf(x))                                        \
  F(FUSE_ADD_SIGMOID, Sigmoid(x + y))                      \
  F(FUSE_ADD_TANH, tanhf(x + y))                           \
  F(FUSE_ADD_H_SWISH, sdk::HardSwish(x + y))

#define QUERN_FORMULA_ID(name, result) k##name,
#define QUERN_FORMULA_NAME(name, result) #name,
#define QUERN_FORMULA_CASE(name, result) \
  case Formula::k##name:                 \
    return result;

enum class Formula {
  QUERN_CHEAP_FORMULAS(QUERN_FORMULA_ID) QUERN_COSTLY_FORMULAS(QUERN_FORMULA_ID)
};
inline constexpr std::string_view kFormulaNames[] = {QUERN_CHEAP_FORMULAS(QUERN_FORMULA_NAME)
                                                         QUERN_COSTLY_FORMULAS(QUERN_FORMULA_NAME)};

// NaN passes through.
__device__ inline float Relu(float x) { return x < 0 ? 0 : x; }

__device__ inline float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ inline float FloorMod(float x, float y) {
  const float rest = fmodf(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

__device__ inline float LogSumExp(float x, float y) {
  // Equal infinities would subtract to NaN.
  return sdk::Greater(x, y) + log1pf(x == y ? 1 : expf(-fabsf(x - y)));
}

__attribute__((noinline)) __device__ inline float EvaluateCostly(Formula formula, float x,
                                                                 float y) {
  switch (formula) {
    QUERN_COSTLY_FORMULAS(QUERN_FORMULA_CASE)
    default:
      return NAN;
  }
}

__device__ inline float Evaluate(Formula formula, float x, float y, float z, float w) {
  switch (formula) {
    QUERN_CHEAP_FORMULAS(QUERN_FORMULA_CASE)
    default:
      return EvaluateCostly(formula, x, y);
  }
}

}  // namespace quern::cuda
