#pragma once

#include <cmath>

#include "plugins/cpu/common/dense.h"
#include "plugins/sdk/reduction.h"

namespace quern::cpu {

// A ReduceBags on dense tensors.
struct Bags {
  enum Tensor { kTable, kIndices, kStarts, kEnds, kOutput };

  static bool Describes(const Problem& problem) {
    return problem.Single("ReduceBags", {"mode"}) != nullptr;
  }

  explicit Bags(const Problem& problem)
      : count(problem.output().shape[0]),
        width(problem.output().shape[1]),
        rows(problem.tensors[kTable].shape[0]),
        index_count(problem.tensors[kIndices].shape[0]),
        has_wide_indices(problem.tensors[kIndices].data_type == QUERN_INT64),
        mode(problem.operations[0].Text("mode") == "SUM"    ? sdk::Reducer::Mode::kSum
             : problem.operations[0].Text("mode") == "MEAN" ? sdk::Reducer::Mode::kMean
                                                            : sdk::Reducer::Mode::kMax) {}

  // Where its indices begin and end. As in a slice, bounds may count from the end, and are clamped.
  std::pair<int64_t, int64_t> Bounds(const Call& call, int64_t bag) const {
    const auto bound = [&](int64_t tensor) {
      const int64_t given = call.tensor<int64_t>(tensor)[bag];
      return std::clamp<int64_t>(given < 0 ? given + index_count : given, 0, index_count);
    };
    const int64_t begin = bound(kStarts);
    return {begin, std::max(begin, bound(kEnds))};
  }
  int64_t Index(const Call& call, int64_t position) const {
    return has_wide_indices ? call.tensor<int64_t>(kIndices)[position]
                            : call.tensor<int32_t>(kIndices)[position];
  }

  int64_t count, width, rows, index_count;
  bool has_wide_indices;
  sdk::Reducer::Mode mode;
};

}  // namespace quern::cpu
