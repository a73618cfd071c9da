#include "server/engine/tuning/tuner.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "server/engine/system/log.h"
#include "server/engine/system/machine.h"
#include "server/engine/tuning/testbed.h"
#include "server/engine/tuning/tournament.h"

namespace quern {
namespace {

constexpr std::string_view kOutOfTime = "the tuning budget ran out";

// The CPU's NAIVE algorithm takes longer on a large problem than all the trials together. There its
// plugin's best direct method stands in, which the conformance suite holds to the same float64
// reference. Null if none does.
const Candidate* FindStandIn(Side side, const Problem& problem,
                             std::span<const Candidate> candidates) {
  constexpr double kMaxNaiveFlops = 3e7;
  const Candidate* reference = FindReference(candidates);
  if (reference == nullptr || side != Side::kHost || problem.Flops() <= kMaxNaiveFlops)
    return nullptr;
  const CandidateList ranking = *Rank(candidates, {});
  const auto found = std::ranges::find_if(ranking, [&](const Candidate* candidate) {
    return !candidate->naive() && !IsForeign(*candidate, reference) &&
           candidate->category != QUERN_CATEGORY_WINOGRAD &&
           !candidate->Is(QUERN_ALGORITHM_REDUCED_PRECISION);
  });
  return found == ranking.end() ? nullptr : *found;
}

}  // namespace

bool IsTooSmallToTime(const Problem& problem) {
  // Below both of these a kernel takes some microseconds, which is less than timing can resolve.
  constexpr double kMinFlops = 1e6;
  constexpr int64_t kMinElements = 1 << 16;
  return problem.Flops() < kMinFlops &&
         std::ranges::all_of(
             problem.tensors,
             [](const Problem::Operand& tensor) {
               return ElementCount(tensor.layout.shape()) < kMinElements;
             });
}

Trials Untimed(const CandidateList& contenders, std::string_view why) {
  Trials trials;
  for (const Candidate* contender : contenders) {
    trials.push_back({.algorithm = contender->id, .note = std::string(why)});
  }
  return trials;
}

class Tuner::Session {
 public:
  Session(Tuner& tuner, const Conditions& conditions, Testbed testbed, Trials& trials)
      : tuner_(tuner), conditions_(conditions), testbed_(std::move(testbed)), trials_(trials) {}

  absl::Status RunOracle(const Candidate& oracle) {
    ABSL_ASSIGN_OR_RETURN(const Testbed::Entrant entrant, testbed_.Prepare(oracle));
    ++tuner_.trial_runs_;
    return testbed_.RunAsReference(entrant);
  }

  // Admits each contender whose answer is right. That run also warms it up.
  void Check(const CandidateList& contenders) {
    for (size_t i = 0; i < contenders.size() && MayContinue(); ++i) {
      absl::StatusOr<Testbed::Entrant> entrant = testbed_.Prepare(*contenders[i]);
      ++tuner_.trial_runs_;
      const absl::StatusOr<std::string> mismatch =
          entrant.ok() ? testbed_.Check(*entrant) : entrant.status();
      if (!mismatch.ok()) {
        Fail(trials_[i], mismatch.status());
      } else if (!mismatch->empty()) {
        trials_[i].outcome = Trial::Outcome::kWrongAnswer;
        trials_[i].note = absl::StrCat("gave a wrong answer: ", *mismatch);
      } else {
        admitted_.push_back({*std::move(entrant), &trials_[i]});
      }
    }
  }

  void Time() {
    Tournament tournament(admitted_.size());
    for (std::optional<size_t> next; (next = tournament.Next()) && MayContinue();) {
      ++tuner_.trial_runs_;
      const absl::StatusOr<std::optional<double>> seconds = testbed_.Time(admitted_[*next].entrant);
      if (!seconds.ok()) {
        Fail(*admitted_[*next].trial, seconds.status());
        tournament.Withdraw();
      } else if (seconds->has_value()) {
        tournament.Record(**seconds);
      }
    }
    for (size_t i = 0; i < admitted_.size(); ++i) {
      if (const std::optional<double> median = tournament.MedianSeconds(i)) {
        Trial& trial = *admitted_[i].trial;
        trial = {trial.algorithm, Trial::Outcome::kTimed, *median};
      }
    }
  }

 private:
  struct Admitted {
    Testbed::Entrant entrant;
    Trial* trial;
  };

  bool MayContinue() const {
    return absl::Now() < conditions_.deadline && !conditions_.observer.cancelled() &&
           tuner_.device_.health().status().ok();
  }

  static void Fail(Trial& trial, const absl::Status& status) {
    const bool is_blameless = absl::IsResourceExhausted(status) || absl::IsCancelled(status);
    trial.outcome = is_blameless ? Trial::Outcome::kUntimed : Trial::Outcome::kFailed;
    trial.note = absl::StrCat(is_blameless ? "" : "failed: ", status.message());
  }

  Tuner& tuner_;
  const Conditions& conditions_;
  Testbed testbed_;
  Trials& trials_;
  std::vector<Admitted> admitted_;
};

Tuner::Tuner(Device& device) : device_(device), cache_bytes_(LastLevelCacheBytes()) {}

absl::StatusOr<Trials> Tuner::Measure(const Problem& problem, std::span<const Candidate> candidates,
                                      const CandidateList& contenders,
                                      const Conditions& conditions) {
  const Candidate* stand_in = FindStandIn(device_.side(), problem, candidates);
  Trials trials;
  if (stand_in != nullptr) trials = RunTrials(problem, *stand_in, contenders, conditions);
  // Where any differs from the stand-in, either may be the wrong one.
  if (stand_in == nullptr ||
      std::ranges::count(trials, Trial::Outcome::kWrongAnswer, &Trial::outcome) != 0) {
    // With no reference, as for a plugin's own operator, the heuristic's choice sets the standard.
    const Candidate* reference = FindReference(candidates);
    trials = RunTrials(problem, reference != nullptr ? *reference : *contenders[0], contenders,
                       conditions);
  }
  // A kernel that was stopped has not failed.
  if (conditions.observer.cancelled()) return absl::CancelledError("cancelled");
  for (const Trial& trial : trials) {
    if (!trial.disqualified()) continue;
    LogWarning(absl::StrCat(trial.algorithm, " ", trial.note, ", on ", problem.ToString()));
  }
  // What was measured on a dying device must not reach the cache.
  ABSL_RETURN_IF_ERROR(device_.health().status());
  return trials;
}

bool Tuner::HasColdWeights(const Conditions& conditions) const {
  // Activations and other processes take their part of the cache.
  return conditions.weight_bytes > cache_bytes_ / 2;
}

absl::StatusOr<Trials> Tuner::TimeRelays(std::span<const Relay> relays,
                                         const Conditions& conditions) {
  const auto may_continue = [&] {
    return absl::Now() < conditions.deadline && !conditions.observer.cancelled();
  };
  std::vector<std::vector<std::pair<Testbed, Testbed::Entrant>>> runners;
  for (const Relay& relay : relays) {
    auto& legs = runners.emplace_back();
    for (const auto& [problem, algorithm] : relay.legs) {
      if (!may_continue()) return absl::DeadlineExceededError(kOutOfTime);
      ABSL_ASSIGN_OR_RETURN(Testbed testbed, Testbed::Create(device_, *problem, conditions.priority,
                                                             HasColdWeights(conditions)));
      ABSL_ASSIGN_OR_RETURN(Testbed::Entrant entrant, testbed.Prepare(algorithm));
      // The first run faults its pages in.
      ABSL_RETURN_IF_ERROR(testbed.Time(entrant).status());
      legs.emplace_back(std::move(testbed), std::move(entrant));
    }
  }
  Tournament tournament(relays.size());
  while (const std::optional<size_t> next = tournament.Next()) {
    if (!may_continue()) return absl::DeadlineExceededError(kOutOfTime);
    double total = 0;
    for (auto& [testbed, entrant] : runners[*next]) {
      ++trial_runs_;
      ABSL_ASSIGN_OR_RETURN(const std::optional<double> seconds, testbed.Time(entrant));
      total += seconds.value_or(NAN);
    }
    if (!std::isnan(total)) tournament.Record(total);
  }
  Trials trials;
  for (size_t i = 0; i < relays.size(); ++i)
    trials.push_back({relays[i].name, Trial::Outcome::kTimed, *tournament.MedianSeconds(i)});
  return trials;
}

Trials Tuner::Race(std::span<const Relay> relays, const Conditions& conditions) {
  absl::StatusOr<Trials> timed = TimeRelays(relays, conditions);
  if (conditions.observer.cancelled()) return {};
  if (timed.ok()) return *std::move(timed);
  Trials untimed;
  for (const Relay& relay : relays)
    untimed.push_back({.algorithm = relay.name, .note = std::string(timed.status().message())});
  return untimed;
}

Trials Tuner::RunTrials(const Problem& problem, const Candidate& oracle,
                        const CandidateList& contenders, const Conditions& conditions) {
  Trials trials = Untimed(contenders, kOutOfTime);
  if (absl::Now() >= conditions.deadline) return trials;
  absl::StatusOr<Testbed> testbed =
      Testbed::Create(device_, problem, conditions.priority, HasColdWeights(conditions));
  if (!testbed.ok()) return Untimed(contenders, testbed.status().message());

  Session session(*this, conditions, *std::move(testbed), trials);
  const absl::Status answered = session.RunOracle(oracle);
  if (!answered.ok()) return Untimed(contenders, answered.message());
  session.Check(contenders);
  session.Time();
  return trials;
}

}  // namespace quern
