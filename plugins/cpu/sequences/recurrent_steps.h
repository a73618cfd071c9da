// What the algorithms for RecurrentSteps share.
#pragma once

#include <format>

#include "plugins/sdk/algorithm.h"

namespace quern::cpu::recurrent_steps {

enum Input { kInput, kWeights, kBias, kLengths, kInitialStates, kPeepholes = 6 };

// Null for any other problem.
inline const sdk::Operation* Find(const sdk::Problem& problem) {
  return problem.Single("RecurrentSteps", {"activation", "cell", "clip", "gate_activation",
                                           "output_activation", "reverse"});
}

inline int64_t CheckedLength(int64_t length, int64_t steps) {
  if (length >= 0 && length <= steps) return length;
  throw sdk::Error(QUERN_INVALID_ARGUMENT,
                   std::format("expected a length from 0 to {}, got {}", steps, length));
}

}  // namespace quern::cpu::recurrent_steps
