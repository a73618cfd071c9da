#pragma once

#include <array>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/resampling.h"

namespace quern::cpu {

class ResizeKernel : public sdk::Kernel {
 public:
  ResizeKernel(const Problem& problem, sdk::Resampling resampling)
      : resampling_(std::move(resampling)), output_(problem.output()) {}

  void Pack(const Call& call) const final { resampling_.WriteTables(call.packed()); }

 protected:
  // Calls body(index, offset) for the output's elements, or with `row_axis` for the first of each
  // row along it.
  template <typename Body>
  void ForEachOutput(const Call& call, int64_t row_axis, Body body) const {
    constexpr int64_t kGrain = 128;
    const int64_t count = output_.elements() / (row_axis < 0 ? 1 : output_.shape[row_axis]);
    call.ParallelFor(CeilDiv(count, kGrain), [&](int64_t task, int64_t) {
      for (int64_t i = task * kGrain; i < std::min(count, (task + 1) * kGrain); ++i) {
        std::array<int64_t, QUERN_MAX_RANK> index{};
        int64_t offset = 0;
        for (int64_t axis = output_.rank() - 1, rest = i; axis >= 0; --axis) {
          if (axis == row_axis) continue;
          index[axis] = rest % output_.shape[axis];
          offset += index[axis] * output_.strides[axis];
          rest /= output_.shape[axis];
        }
        body(index, offset);
      }
    });
  }

  const sdk::Resampling resampling_;
  const sdk::Tensor output_;
};

}  // namespace quern::cpu
