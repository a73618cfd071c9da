#include "plugins/cpu/detection/suppression.h"

namespace quern::cpu {
namespace {

class NaiveSuppressionKernel : public SuppressionKernel {
 public:
  using SuppressionKernel::SuppressionKernel;

 private:
  int32_t Sift(const Call& call, int64_t list, int64_t /*worker*/, int32_t* order) const override {
    const float* scores = call.tensor(kScores) + list * boxes_;
    int32_t count = 0, kept = 0;
    for (int32_t i = 0; i < boxes_; ++i) {
      if (Qualifies(scores[i], *call.tensor(kScoreThreshold))) order[count++] = i;
    }
    std::sort(order, order + count, [&](int32_t a, int32_t b) {
      return std::pair(scores[b], a) < std::pair(scores[a], b);
    });
    for (int32_t i = 0; i < count && kept < *call.tensor<int64_t>(kMostKept) && !call.IsAbandoned();
         ++i) {
      const auto overlaps = [&, own = BoxAt(call, list, order[i])](int32_t other) {
        return own.IntersectionOverUnion(BoxAt(call, list, other)) >
               *call.tensor(kOverlapThreshold);
      };
      if (std::none_of(order, order + kept, overlaps)) order[kept++] = order[i];
    }
    return kept;
  }
};

}  // namespace

void NaiveNonMaxSuppression(const Problem& problem, Candidates& candidates) {
  if (problem.Single("NonMaxSuppression", {"boxes"}) == nullptr) return;
  AddDenseNaive<NaiveSuppressionKernel>(problem, candidates).workspace_bytes =
      SuppressionKernel::ListBytes(problem);
}

}  // namespace quern::cpu
