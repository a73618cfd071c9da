#pragma once

#include <cmath>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/detection/overlaps.h"

namespace quern::cpu {

// A NonMaxSuppression on dense tensors, but for how one list of boxes is sifted. Each class of each
// sample has a list.
class SuppressionKernel : public sdk::Kernel {
 public:
  enum Input { kBoxes, kScores, kMostKept, kOverlapThreshold, kScoreThreshold };

  // The start of the workspace holds, for each list, a count and then room for all its boxes.
  static int64_t ListBytes(const Problem& problem) {
    return RoundUp(2 * problem.tensors[kScores].elements() * int64_t{sizeof(int32_t)},
                   QUERN_ALIGNMENT);
  }

  explicit SuppressionKernel(const Problem& problem)
      : boxes_(problem.tensors[kScores].shape[2]),
        classes_(problem.tensors[kScores].shape[1]),
        lists_(boxes_ > 0 ? problem.tensors[kScores].shape[0] * classes_ : 0),
        centered_(problem.operations[0].Text("boxes") == "CENTERS") {}

  void Run(const Call& call) const final {
    const auto list = [&](int64_t i) {
      return reinterpret_cast<int32_t*>(call.workspace()) + i * (boxes_ + 1);
    };
    call.ParallelFor(
        lists_, [&](int64_t i, int64_t worker) { *list(i) = Sift(call, i, worker, list(i) + 1); });
    int64_t shape[] = {0, 3};
    for (int64_t i = 0; i < lists_; ++i) shape[0] += *list(i);
    auto* output = call.AllocateOutput<int64_t>(shape);
    for (int64_t i = 0; i < lists_; ++i) {
      for (int64_t box : std::span(list(i) + 1, *list(i)))
        output = std::ranges::copy(std::array{i / classes_, i % classes_, box}, output).out;
    }
  }

 protected:
  static bool Qualifies(float score, float threshold) {
    return score > threshold || (threshold == -INFINITY && score == threshold);
  }
  Box BoxAt(const Call& call, int64_t list, int64_t i) const {
    return {call.tensor(kBoxes) + (list / classes_ * boxes_ + i) * 4, centered_};
  }

  const int64_t boxes_;

 private:
  // Leaves those that are kept at the front of `order`, and returns their number.
  virtual int32_t Sift(const Call& call, int64_t list, int64_t worker, int32_t* order) const = 0;

  const int64_t classes_, lists_;
  const bool centered_;
};

}  // namespace quern::cpu
