#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/normalization/softmax_row.h"
#include "plugins/sdk/attention.h"

namespace quern::cpu {

struct Attention : sdk::Attention {
  // Empty for any other problem.
  static std::optional<Attention> Parse(const Problem& problem) {
    std::optional<sdk::Attention> parsed = sdk::Attention::Parse(problem);
    return parsed ? std::optional(Attention{*std::move(parsed)}) : std::nullopt;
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
};

}  // namespace quern::cpu
