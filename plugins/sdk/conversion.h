#pragma once

#include "plugins/sdk/problem.h"

namespace quern::sdk {

// Whether it is a TypeCvt. Its output's type already reflects every attribute but `rounding`.
inline bool IsConversion(const Operation& operation) {
  return operation.Is("TypeCvt", {"scale", "to", "zero_point"}, {"rounding"});
}

inline bool IsLoneConversion(const Problem& problem) {
  return problem.operations.size() == 1 && IsConversion(problem.operations[0]);
}

// For an operation that quantizes: whether ties go away from zero, and not to the even integer.
inline bool RoundsTiesAway(const Operation& operation) {
  return operation.attributes.contains("rounding") && operation.Text("rounding") == "TIES_AWAY";
}

// Bits to set in a float32 below 2^22, before it is rounded to the nearest integer. The last bit of
// a tie is clear, so setting it moves the tie away from zero, and moves no other number past one.
constexpr uint32_t TieBreaker(bool ties_away) { return ties_away ? 1 : 0; }

}  // namespace quern::sdk
