// Compares each box with a vector of kept ones at a time, and sorts no more boxes than it reaches.
#include <bit>
#include <functional>

#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/common/sorting.h"
#include "plugins/cpu/detection/suppression.h"

namespace quern::cpu {
namespace {

class VectorSuppressionKernel : public SuppressionKernel {
 public:
  explicit VectorSuppressionKernel(const Problem& problem)
      : SuppressionKernel(problem),
        list_bytes_(ListBytes(problem)),
        capacity_(RoundUp(boxes_, 16)),
        entries_(scratch_.Add<int64_t>(boxes_)),
        kept_(scratch_.Add<float>(BoxColumns::kArrays * capacity_)) {}

  int64_t WorkspaceBytes(int64_t workers) const { return list_bytes_ + workers * scratch_.bytes(); }

 private:
  // An integer that ranks by the score, and among equal scores puts the first box highest.
  static int64_t EntryFor(float score, int64_t box) {
    const int64_t magnitude = std::bit_cast<int32_t>(std::abs(score));
    return ((score < 0 ? -magnitude : magnitude) << 32) | (box ^ INT32_MAX);
  }

  int32_t Sift(const Call& call, int64_t list, int64_t worker, int32_t* order) const override {
    std::byte* scratch = call.workspace() + WorkspaceBytes(worker);
    const float* scores = call.tensor(kScores) + list * boxes_;
    const float least = *call.tensor(kScoreThreshold), overlap = *call.tensor(kOverlapThreshold);
    int64_t *next = entries_.In(scratch), *end = next;
    for (int64_t i = 0; i < boxes_; ++i) {
      if (Qualifies(scores[i], least)) *end++ = EntryFor(scores[i], i);
    }
    const int64_t most = std::clamp<int64_t>(*call.tensor<int64_t>(kMostKept), 0, boxes_);
    BoxColumns kept{kept_.In(scratch), capacity_};
    int64_t batch = 2 * most;
    for (int64_t* sorted = next; next < end && kept.count < most && !call.IsAbandoned(); ++next) {
      if (next == sorted) {
        sorted += std::min(batch, end - sorted);
        PlaceNth(call, next, sorted, end, std::greater());
        Sort(call, next, sorted, std::greater());
        batch *= 4;
      }
      const auto index = static_cast<int32_t>((*next & INT32_MAX) ^ INT32_MAX);
      const Box box = BoxAt(call, list, index);
      if (OverlapsAny(box, kept, overlap)) continue;
      order[kept.count] = index;
      kept.Add(box);
    }
    return static_cast<int32_t>(kept.count);
  }

  const int64_t list_bytes_, capacity_;
  // For one worker.
  ScratchLayout scratch_;
  const Region<int64_t> entries_;
  const Region<float> kept_;
};

}  // namespace

void VectorNonMaxSuppression(const Problem& problem, Candidates& candidates) {
  if (problem.Single("NonMaxSuppression", {"boxes"}) == nullptr) return;
  const VectorSuppressionKernel kernel(problem);
  candidates.push_back({.name = "vector",
                        .unusable_reason = std::ranges::all_of(problem.tensors, IsDense)
                                               ? ""
                                               : "needs dense tensors",
                        .workspace_bytes = kernel.WorkspaceBytes(problem.workers),
                        .create = sdk::Factory<VectorSuppressionKernel>(kernel)});
}

}  // namespace quern::cpu
