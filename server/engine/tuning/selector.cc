#include "server/engine/tuning/selector.h"

#include <algorithm>

namespace quern {
namespace {

// Empty if the problem is worth timing.
std::string_view ReasonToSkip(const Problem& problem, const CandidateList& contenders) {
  if (contenders.size() == 1) return "the only contender";
  return IsTooSmallToTime(problem) ? "too small to be worth timing" : "";
}

// Until there are timings, a better estimate may not be worth packing the weights again while a
// request waits.
const Candidate* FindPacked(const CandidateList& ranking, const Constraints& constraints) {
  // Packing ran at 0.5 to 2 GB/s on an Ice Lake Xeon, with the faults of fresh pages.
  constexpr double kPackedBytesPerSecond = 1e9, kHarmlessSlowdown = 1.15, kMaxSlowdown = 2;
  const Candidate& best = *ranking[0];
  if (!constraints.is_packed || best.packed_inputs == 0) return nullptr;
  const double packing_seconds = static_cast<double>(best.packed_bytes) / kPackedBytesPerSecond;
  const double most_seconds =
      std::clamp(best.estimated_seconds + packing_seconds,
                 kHarmlessSlowdown * best.estimated_seconds, kMaxSlowdown * best.estimated_seconds);
  const auto found = std::ranges::find_if(ranking, [&](const Candidate* candidate) {
    return candidate->backend == best.backend && candidate->estimated_seconds <= most_seconds &&
           constraints.is_packed(*candidate);
  });
  return found == ranking.end() || found == ranking.begin() ? nullptr : *found;
}

}  // namespace

absl::StatusOr<Choice> Selector::Select(const Problem& problem,
                                        std::span<const Candidate> candidates,
                                        const Constraints& constraints, Policy::Tuning tuning,
                                        const Tuner::Conditions* conditions) {
  ABSL_ASSIGN_OR_RETURN(const CandidateList ranking, Rank(candidates, constraints));
  if (tuning == Policy::Tuning::kHeuristic) return Choice{ranking[0], "heuristic"};

  const std::string key = problem.ClassToString();
  // No accelerator's estimates have been compared with its times.
  const CandidateList contenders =
      device().side() == Side::kHost ? Hopefuls(ranking) : Contenders(ranking);
  Trials trials = cache_.Find(key);
  const bool hit = std::ranges::all_of(
      contenders, [&](const Candidate* contender) { return FindTrial(trials, contender->id); });
  ++(hit ? cache_hits_ : cache_misses_);
  const bool wants_trials = !hit && tuning == Policy::Tuning::kProfile;
  // Another plugin's algorithm has its answer checked even where there is nothing to time.
  const std::string_view skip = !wants_trials || IsForeign(*ranking[0], FindReference(candidates))
                                    ? ""
                                    : ReasonToSkip(problem, contenders);
  if (wants_trials && conditions != nullptr) {
    ABSL_ASSIGN_OR_RETURN(trials, skip.empty()
                                      ? tuner_.Measure(problem, candidates, contenders, *conditions)
                                      : Untimed(contenders, skip));
    cache_.Store(key, std::move(trials));
    trials = cache_.Find(key);
  } else if (wants_trials) {
    if (const Candidate* packed = trials.empty() ? FindPacked(ranking, constraints) : nullptr)
      return Choice{packed, "not yet timed; its weights are packed already", skip.empty()};
    if (!skip.empty()) std::ranges::move(Untimed(contenders, skip), std::back_inserter(trials));
  }
  ABSL_ASSIGN_OR_RETURN(Choice choice, ChooseFromTrials(ranking, trials));
  choice.provisional = wants_trials && conditions == nullptr && skip.empty();
  if (hit) choice.reason += " (cached)";
  return choice;
}

}  // namespace quern
