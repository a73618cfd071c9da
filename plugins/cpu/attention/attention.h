#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/normalization/softmax_row.h"
#include "plugins/sdk/matmul.h"

namespace quern::cpu {

// softmax(queries * keys * scale + mask) * values, for each of a stack of matrices.
struct Attention {
  enum Input { kQueries, kKeys, kValues, kMask };

  // Empty for any other problem.
  static std::optional<Attention> Parse(const Problem& problem) {
    const sdk::Operation* operation = problem.Single("Attention", {"nan_weights", "scale"});
    if (operation == nullptr)
      operation = problem.Single("Attention", {"masked_rows", "nan_weights", "scale"});
    if (operation == nullptr) return {};
    const sdk::Tensor& output = problem.output();
    const Dims stack(output.shape.begin(), output.shape.end() - 2);
    const sdk::Tensor& values = problem.tensors[kValues];
    const bool masked = problem.input_count > kMask;
    const int64_t rows = output.shape[output.rank() - 2], width = output.shape.back();
    return Attention{
        .queries = {problem.tensors[kQueries], stack},
        .keys = {problem.tensors[kKeys], stack},
        .values = {values, stack},
        .mask = masked ? sdk::Matrices(problem.tensors[kMask].BroadcastTo(output.shape), stack)
                       : sdk::Matrices(),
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

  // Turns the float32 products of one query into multiples of its weights. `mask_row` is null if
  // there is no mask. Returns what their sum with the values is to be multiplied by, or 0 if the
  // query's result must be zeros, whatever the values are.
  float Weigh(float* products, const float* mask_row) const {
    const bool mask_repeats = mask.column_stride == 0;
    const float total = ExponentiateAlong(
        {products, products, positions, static_cast<float>(scale), mask_row, mask_repeats});
    // A wholly masked row always comes out as NaN.
    if (!std::isnan(total)) return 1 / total;
    std::fill_n(products, positions, zeroes_nan ? 0 : NAN);
    const bool is_zero =
        zeroes_masked_rows && std::all_of(mask_row, mask_row + (mask_repeats ? 1 : positions),
                                          [](float term) { return term == -INFINITY; });
    return is_zero ? 0 : 1;
  }

  // Applies what Weigh returned to a query's result.
  void Finish(float* result, float factor) const {
    if (factor == 0) return static_cast<void>(std::fill_n(result, width, 0.0F));
    ScaleRow(result, width, factor);
  }

  // What the tuned kernels need.
  bool HasContiguousRows() const {
    return queries.HasContiguousRows() && output.HasContiguousRows() &&
           (mask_index < 0 || mask.column_stride <= 1);
  }

  // [rows, depth], [depth, positions], [positions, width], [rows, positions] and [rows, width].
  sdk::Matrices queries, keys, values, mask, output;
  int64_t mask_index, output_index;
  int64_t batch, rows, depth, positions, width;
  double scale;
  bool zeroes_nan, zeroes_masked_rows;
};

}  // namespace quern::cpu
