#include "server/engine/tuning/selector.h"

#include <algorithm>

namespace quern {
namespace {

// Empty if the problem is worth timing.
std::string_view ReasonToSkip(const Problem& problem, const CandidateList& contenders) {
  // Below both of these a kernel takes some microseconds, which is less than timing can resolve.
  constexpr double kMinFlops = 1e6;
  constexpr int64_t kMinElements = 1 << 16;
  if (contenders.size() == 1) return "the only contender";
  const bool small = problem.Flops() < kMinFlops &&
                     std::ranges::all_of(
                         problem.tensors,
                         [](const Problem::Operand& tensor) {
                           return ElementCount(tensor.layout.shape()) < kMinElements;
                         });
  return small ? "too small to be worth timing" : "";
}

// Until there are timings, a slightly better estimate is not worth packing the weights again.
const Candidate* FindPacked(const CandidateList& ranking, const Constraints& constraints) {
  constexpr double kMaxSlowdown = 1.15;
  if (!constraints.is_packed || ranking[0]->packed_bytes == 0) return nullptr;
  const auto found = std::ranges::find_if(ranking, [&](const Candidate* candidate) {
    return candidate->backend == ranking[0]->backend &&
           candidate->estimated_seconds <= kMaxSlowdown * ranking[0]->estimated_seconds &&
           constraints.is_packed(*candidate);
  });
  return found == ranking.end() || found == ranking.begin() ? nullptr : *found;
}

}  // namespace

absl::StatusOr<Selector::Selection> Selector::Select(const Problem& problem,
                                                     std::span<const Candidate> candidates,
                                                     const Constraints& constraints,
                                                     Policy::Tuning tuning,
                                                     const Tuner::Conditions* conditions) {
  ABSL_ASSIGN_OR_RETURN(const CandidateList ranking, Rank(candidates, constraints));
  if (tuning == Policy::Tuning::kHeuristic) return Selection{{ranking[0], "heuristic"}};

  const std::string key = problem.ToString();
  const CandidateList contenders = Contenders(ranking);
  Trials trials = cache_.Find(key);
  const bool hit = std::ranges::all_of(
      contenders, [&](const Candidate* contender) { return FindTrial(trials, contender->id); });
  ++(hit ? cache_hits_ : cache_misses_);
  Selection selection;
  if (!hit && tuning == Policy::Tuning::kProfile) {
    const std::string_view skip = ReasonToSkip(problem, contenders);
    if (conditions != nullptr) {
      ABSL_ASSIGN_OR_RETURN(
          trials, skip.empty() ? tuner_.Measure(problem, candidates, contenders, *conditions)
                               : Untimed(contenders, skip));
      cache_.Store(key, std::move(trials));
      trials = cache_.Find(key);
    } else if (!skip.empty()) {
      std::ranges::move(Untimed(contenders, skip), std::back_inserter(trials));
    } else {
      selection.provisional = true;
      if (const Candidate* packed = trials.empty() ? FindPacked(ranking, constraints) : nullptr) {
        selection.choice = {packed, "not yet timed; its weights are packed already"};
        return selection;
      }
    }
  }
  ABSL_ASSIGN_OR_RETURN(selection.choice, ChooseFromTrials(ranking, trials));
  if (hit) selection.choice.reason += " (cached)";
  return selection;
}

}  // namespace quern
