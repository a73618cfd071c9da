#include "server/engine/profiler.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "server/engine/tuning/tournament.h"

namespace quern {
namespace {

// For each problem, so that a busy device cannot keep a profile from finishing.
constexpr absl::Duration kMeasuringTime = absl::Seconds(20);

using Entries = std::vector<StepProfile::Entry>;

absl::StatusOr<Entries> ProfileCandidates(Selector& selector, const Problem& problem,
                                          const Constraints& constraints, double seconds_in_plan,
                                          const Tuner::Conditions& conditions) {
  const std::vector<Candidate> candidates = selector.device().ListCandidates(problem);
  const CandidateList ranking = Rank(candidates, constraints).value_or(CandidateList());
  const CandidateList contenders = Contenders(ranking);
  Trials trials = selector.cache().Find(problem.ToString());
  const bool measured = std::ranges::all_of(contenders, [&](const Candidate* contender) {
    const Trial* trial = FindTrial(trials, contender->id);
    return trial != nullptr && trial->outcome != Trial::Outcome::kUntimed;
  });
  if (contenders.size() == 1) {
    // With nothing to compare, its time in the plan serves.
    trials = {{contenders[0]->id, Trial::Outcome::kTimed, seconds_in_plan}};
  } else if (!measured) {
    ABSL_ASSIGN_OR_RETURN(trials,
                          selector.tuner().Measure(problem, candidates, contenders, conditions));
  }
  Entries entries;
  for (const Candidate& candidate : candidates) {
    StepProfile::Entry& entry =
        entries.emplace_back(candidate, std::nullopt, constraints.Rejection(candidate));
    if (!entry.rejection.empty()) continue;
    const Trial* trial = FindTrial(trials, candidate.id);
    if (trial == nullptr) {
      entry.rejection = "is the reference, and is not timed";
    } else if (trial->outcome == Trial::Outcome::kTimed) {
      entry.seconds = trial->seconds;
    } else {
      entry.rejection = trial->note;
    }
  }
  std::ranges::stable_sort(entries, {}, [](const StepProfile::Entry& entry) {
    return std::pair(!entry.seconds, entry.seconds);
  });
  return entries;
}

// For each step, its time in each of several whole runs.
absl::StatusOr<std::vector<std::vector<double>>> TimeRuns(const Plan& plan,
                                                          const Observer& observer) {
  constexpr size_t kMinRuns = 3, kMaxRuns = 21;
  const absl::Time deadline = absl::Now() + absl::Seconds(2);
  std::vector<std::vector<double>> samples(plan.calls.size());
  for (size_t run = 0; run < kMinRuns || (run < kMaxRuns && absl::Now() < deadline); ++run) {
    if (observer.cancelled()) return absl::CancelledError("cancelled");
    observer.progress("whole runs", run, kMaxRuns);
    ABSL_ASSIGN_OR_RETURN(const std::vector<double> seconds, plan.TimeSteps());
    for (size_t i = 0; i < seconds.size(); ++i) samples[i].push_back(seconds[i]);
  }
  return samples;
}

}  // namespace

absl::StatusOr<std::vector<StepProfile>> ProfilePlan(Engine& engine, const Plan& plan,
                                                     int64_t weight_bytes,
                                                     const Observer& observer) {
  const std::vector<Schedule::Step>& steps = plan.schedule.steps;
  std::vector<StepProfile> profiles(steps.size());
  ABSL_ASSIGN_OR_RETURN(const auto samples, TimeRuns(plan, observer));
  for (size_t i = 0; i < steps.size(); ++i) profiles[i].seconds = Median(samples[i]);
  std::map<std::string, const Entries*> seen;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (observer.cancelled()) return absl::CancelledError("cancelled");
    observer.progress(steps[i].name, i, steps.size());
    if (steps[i].is_transfer) continue;
    const auto [first, added] =
        seen.try_emplace(steps[i].problem.ToString(), &profiles[i].candidates);
    const Tuner::Conditions conditions{Priority::kBackground, weight_bytes,
                                       absl::Now() + kMeasuringTime, observer};
    ABSL_ASSIGN_OR_RETURN(
        profiles[i].candidates,
        added ? ProfileCandidates(engine.selector(plan.device(steps[i].side)), steps[i].problem,
                                  plan.calls[i].constraints, profiles[i].seconds, conditions)
              : *first->second);
  }
  return profiles;
}

}  // namespace quern
