#include <cmath>

#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

enum SuppressionInput { kBoxes, kScores, kMostKept, kOverlapThreshold, kScoreThreshold };

struct Box {
  Box(const float* given, bool centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis], b = given[axis + 2];
      low[axis] = centered ? a - b / 2 : std::min(a, b);
      high[axis] = centered ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  float IntersectionOverUnion(const Box& other) const {
    const auto shared = [&](int axis) {
      return std::max(
          0.0F, std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]));
    };
    const float intersection = shared(0) * shared(1);
    return intersection > 0 ? intersection / (area() + other.area() - intersection) : 0;
  }

  float low[2], high[2];
};

class NonMaxSuppressionKernel : public sdk::Kernel {
 public:
  explicit NonMaxSuppressionKernel(const Problem& problem)
      : classes_(problem.tensors[kScores].shape[1]),
        boxes_(problem.tensors[kScores].shape[2]),
        lists_(boxes_ > 0 ? problem.tensors[kScores].shape[0] * classes_ : 0),
        centered_(problem.operations[0].Text("boxes") == "CENTERS") {}

  void Run(const Call& call) const override {
    // For each sample and class, a count and then the boxes.
    const auto list = [&](int64_t i) {
      return reinterpret_cast<int32_t*>(call.workspace()) + i * (boxes_ + 1);
    };
    call.ParallelFor(lists_, [&](int64_t i, int64_t) { *list(i) = Sift(call, i, list(i) + 1); });
    int64_t shape[] = {0, 3};
    for (int64_t i = 0; i < lists_; ++i) shape[0] += *list(i);
    auto* output = call.AllocateOutput<int64_t>(shape);
    for (int64_t i = 0; i < lists_; ++i) {
      for (int64_t box : std::span(list(i) + 1, *list(i)))
        output = std::ranges::copy(std::array{i / classes_, i % classes_, box}, output).out;
    }
  }

 private:
  // Leaves those that are kept at the front of `order`, and returns their number.
  int32_t Sift(const Call& call, int64_t list, int32_t* order) const {
    const float* scores = call.tensor(kScores) + list * boxes_;
    const float least = *call.tensor(kScoreThreshold);
    const auto box = [&](int64_t i) {
      return Box(call.tensor(kBoxes) + (list / classes_ * boxes_ + i) * 4, centered_);
    };
    int32_t count = 0, kept = 0;
    for (int32_t i = 0; i < boxes_; ++i) {
      if (scores[i] > least || (least == -INFINITY && scores[i] == least)) order[count++] = i;
    }
    std::sort(order, order + count, [&](int32_t a, int32_t b) {
      return std::pair(scores[b], a) < std::pair(scores[a], b);
    });
    for (int32_t i = 0; i < count && kept < *call.tensor<int64_t>(kMostKept); ++i) {
      const auto overlaps = [&, own = box(order[i])](int32_t other) {
        return own.IntersectionOverUnion(box(other)) > *call.tensor(kOverlapThreshold);
      };
      if (std::none_of(order, order + kept, overlaps)) order[kept++] = order[i];
    }
    return kept;
  }

  const int64_t classes_, boxes_, lists_;
  const bool centered_;
};

}  // namespace

void NaiveNonMaxSuppression(const Problem& problem, Candidates& candidates) {
  if (problem.Single("NonMaxSuppression", {"boxes"}) == nullptr) return;
  AddDenseNaive<NonMaxSuppressionKernel>(problem, candidates).workspace_bytes =
      2 * problem.tensors[kScores].elements() * int64_t{sizeof(int32_t)};
}

}  // namespace quern::cpu
