#pragma once

#include <optional>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {

struct LayerNormalization {
  // Empty for any other problem.
  static std::optional<LayerNormalization> Parse(const Problem& problem) {
    const sdk::Operation* operation = problem.Single("LayerNormalization", {"epsilon"});
    if (operation == nullptr) return {};
    const sdk::Tensor& input = problem.tensors[0];
    const auto inputs = static_cast<int64_t>(problem.input_count);
    return LayerNormalization{
        operation->Floats("epsilon")[0],
        input.shape.back(),
        inputs > 1 ? 1 : -1,
        inputs > 2 ? 2 : -1,
        inputs,
        sdk::StridedLoop::AroundAxis(input, problem.output(), input.rank() - 1)};
  }

  int64_t RowsPerTask() const { return CeilDiv(1 << 13, count); }

  double epsilon;
  int64_t count;
  // -1 if absent.
  int64_t scale_index, bias_index, output_index;
  // Over the input and the output.
  sdk::StridedLoop rows;
};

}  // namespace quern::cpu
