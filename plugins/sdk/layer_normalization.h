#pragma once

#include <cmath>
#include <optional>

#include "plugins/sdk/strided_loop.h"

namespace quern::sdk {

struct LayerNormalization {
  // Only the first subtracts the mean.
  enum class Mode { kStandard, kRms, kL1, kL2 };

  // Empty for any other problem.
  static std::optional<LayerNormalization> Parse(const Problem& problem) {
    const Operation* operation = problem.Single("LayerNormalization", {"epsilon"}, {"mode"});
    if (operation == nullptr) return {};
    const std::string mode =
        operation->attributes.contains("mode") ? operation->Text("mode") : "STANDARD";
    const Tensor& input = problem.tensors[0];
    const auto inputs = static_cast<int64_t>(problem.input_count);
    return LayerNormalization{mode == "RMS"  ? Mode::kRms
                              : mode == "L1" ? Mode::kL1
                              : mode == "L2" ? Mode::kL2
                                             : Mode::kStandard,
                              operation->Floats("epsilon")[0],
                              input.shape.back(),
                              inputs > 1 ? 1 : -1,
                              inputs > 2 ? 2 : -1,
                              inputs,
                              StridedLoop::AroundAxis(input, problem.output(), input.rank() - 1)};
  }

  int64_t RowsPerTask() const { return CeilDiv(1 << 13, count); }

  // What divides a row whose squares, or for L1 whose magnitudes, have this sum.
  template <typename Real>
  Real Divisor(Real sum) const {
    if (mode == Mode::kStandard || mode == Mode::kRms)
      return std::sqrt(sum / static_cast<Real>(count) + epsilon);
    const Real norm = mode == Mode::kL1 ? sum + epsilon : std::sqrt(sum + epsilon);
    return norm == 0 ? 1 : norm;
  }

  Mode mode;
  double epsilon;
  int64_t count;
  // -1 if absent.
  int64_t scale_index, bias_index, output_index;
  // Over the input and the output.
  StridedLoop rows;
};

}  // namespace quern::sdk
