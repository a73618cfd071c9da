#pragma once

#include <cmath>
#include <optional>
#include <type_traits>

#include "plugins/cpu/common/strided_loop.h"

namespace quern::cpu {

// A Reduce as two nested loops. Sums are kept in double precision.
struct Reduction {
  enum class Mode { kSum, kSumOfSquares, kProduct, kMin, kMax, kMean };

  static std::optional<Reduction> Parse(const Problem& problem);

  double Start() const {
    return mode == Mode::kMax       ? -INFINITY
           : mode == Mode::kMin     ? INFINITY
           : mode == Mode::kProduct ? 1
                                    : 0;
  }
  // Joins two partial results. NaN spreads.
  template <typename T>
  T Combine(T total, T part) const {
    if (mode == Mode::kProduct) return total * part;
    if (mode != Mode::kMax && mode != Mode::kMin) return total + part;
    if (std::is_floating_point_v<T> && std::isnan(static_cast<double>(total))) return total;
    return (mode == Mode::kMax ? total > part : total < part) ? total : part;
  }
  template <typename T>
  T Include(T total, T value) const {
    return Combine(total, mode == Mode::kSumOfSquares ? value * value : value);
  }
  double Finish(double total) const {
    return mode == Mode::kMean ? total / static_cast<double>(reduced.elements()) : total;
  }
  // Outputs that are worth a task.
  int64_t Grain() const { return CeilDiv(1 << 14, reduced.elements() + 1); }

  Mode mode;
  // Over the input and the output.
  StridedLoop kept;
  // Over the input.
  StridedLoop reduced;
};

}  // namespace quern::cpu
