#pragma once

#include <optional>

#include "plugins/sdk/matmul.h"

namespace quern::sdk {

// softmax(queries * keys * scale + mask) * values, for each of a stack of matrices.
struct Attention {
  enum Input { kQueries, kKeys, kValues, kMask };

  // Empty for any other problem.
  static std::optional<Attention> Parse(const Problem& problem) {
    const Operation* operation =
        problem.Single("Attention", {"nan_weights", "scale"}, {"masked_rows"});
    if (operation == nullptr) return {};
    const Tensor& output = problem.output();
    const Dims stack(output.shape.begin(), output.shape.end() - 2);
    const Tensor& values = problem.tensors[kValues];
    const bool masked = problem.input_count > kMask;
    const int64_t rows = output.shape[output.rank() - 2], width = output.shape.back();
    return Attention{
        .queries = {problem.tensors[kQueries], stack},
        .keys = {problem.tensors[kKeys], stack},
        .values = {values, stack},
        .mask =
            masked ? Matrices(problem.tensors[kMask].BroadcastTo(output.shape), stack) : Matrices(),
        .output = {output, stack},
        .mask_index = masked ? kMask : -1,
        .output_index = static_cast<int64_t>(problem.input_count),
        .batch = output.elements() / (rows * width),
        .rows = rows,
        .depth = problem.tensors[kQueries].shape.back(),
        .positions = values.shape[values.rank() - 2],
        .width = width,
        .scale = operation->Floats("scale")[0],
        .zeroes_nan = operation->Text("nan_weights") == "ZERO",
        .zeroes_masked_rows = masked && operation->attributes.contains("masked_rows") &&
                              operation->Text("masked_rows") == "ZERO"};
  }

  // [rows, depth], [depth, positions], [positions, width], [rows, positions] and [rows, width].
  Matrices queries, keys, values, mask, output;
  int64_t mask_index, output_index;
  int64_t batch, rows, depth, positions, width;
  double scale;
  bool zeroes_nan, zeroes_masked_rows;
};

}  // namespace quern::sdk
