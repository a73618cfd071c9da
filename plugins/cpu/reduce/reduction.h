#pragma once

#include <cmath>
#include <optional>

#include "plugins/cpu/common/strided_loop.h"

namespace quern::cpu {

// A Reduce as two nested loops. Sums are kept in double precision.
struct Reduction {
  enum class Mode { kSum, kMean, kMax };

  static std::optional<Reduction> Parse(const Problem& problem);

  double Start() const { return mode == Mode::kMax ? -INFINITY : 0; }
  double Combine(double total, double value) const {
    if (mode != Mode::kMax) return total + value;
    return total > value || std::isnan(total) ? total : value;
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
