#pragma once

#include <cmath>
#include <optional>

#include "plugins/sdk/extremes.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::sdk {

// The arithmetic of a Reduce. Sums are kept in double precision.
struct Reducer {
  enum class Mode { kSum, kSumOfSquares, kProduct, kMin, kMax, kMean };

  constexpr double Start() const {
    return mode == Mode::kMax       ? -INFINITY
           : mode == Mode::kMin     ? INFINITY
           : mode == Mode::kProduct ? 1
                                    : 0;
  }
  // Joins two partial results. NaN spreads.
  template <typename T>
  constexpr T Combine(T total, T part) const {
    if (mode == Mode::kProduct) return total * part;
    if (mode != Mode::kMax && mode != Mode::kMin) return total + part;
    return mode == Mode::kMax ? Greater(total, part) : Lesser(total, part);
  }
  template <typename T>
  constexpr T Include(T total, T value) const {
    return Combine(total, mode == Mode::kSumOfSquares ? value * value : value);
  }
  constexpr double Finish(double total) const {
    return mode == Mode::kMean ? total / static_cast<double>(count) : total;
  }

  Mode mode;
  // Of the elements behind each result.
  int64_t count;
};

// A Reduce as two nested loops.
struct Reduction : Reducer {
  static std::optional<Reduction> Parse(const Problem& problem);

  // Outputs that are worth a task.
  int64_t Grain() const { return CeilDiv(1 << 14, reduced.elements() + 1); }

  // Over the input and the output.
  StridedLoop kept;
  // Over the input.
  StridedLoop reduced;
};

}  // namespace quern::sdk
