// Quantizing to bytes, together with the steps that come before it in every layer of an 8-bit
// network. Each step rounds as it would alone.
#pragma once

#include "plugins/cpu/elemwise/rows.h"
#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

struct Requantization {
  // Of an operand whose real values are (stored - zero_point) * scale.
  struct Code {
    QuernDataType type = QUERN_FLOAT32;
    float scale = 1, zero_point = 0;
  };
  enum class Formula {
    // Of one float32.
    kPlain,
    // x * y + z, of an int32 and two float32.
    kScaledSums,
    // Of two bytes.
    kSum,
    kProduct
  };

  Formula formula = Formula::kPlain;
  Code left, right, result;
  // Of the formula's value.
  sdk::Clamp clamp;
  bool ties_away = false;
};

ElemwiseFunction FindQuantization(Requantization::Formula formula);

}  // namespace quern::cpu
