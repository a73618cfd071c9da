#include "server/engine/tuning/selection.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "graph/ir/errors.h"
#include "server/engine/device/memory.h"

namespace quern {
namespace {

// Medians of a few samples differ by about this much from noise alone.
constexpr double kClearWin = 1.04;

std::string Names(uint32_t attributes) { return absl::StrJoin(AttributeNames(attributes), ", "); }

// Empty unless it was timed.
std::optional<double> SecondsOf(const Candidate& candidate, const Trials& trials) {
  const Trial* trial = FindTrial(trials, candidate.id);
  if (trial == nullptr || trial->outcome != Trial::Outcome::kTimed) return std::nullopt;
  return trial->seconds;
}

// Fewer bits must earn their error, whatever the heuristic expected of them.
Choice UnlessAsFastWithMoreBits(Choice choice, const CandidateList& ranking, const Trials& trials) {
  const double error = choice.candidate->ProductError();
  double limit = *SecondsOf(*choice.candidate, trials) * kClearWin;
  for (const Candidate* candidate : ranking) {
    const std::optional<double> seconds = SecondsOf(*candidate, trials);
    if (candidate->ProductError() >= error || !seconds || *seconds >= limit) continue;
    limit = *seconds;
    choice = {candidate, "fewer bits were not clearly faster"};
  }
  return choice;
}

}  // namespace

std::string Constraints::Rejection(const Candidate& candidate) const {
  if (!candidate.usable()) return candidate.unusable_reason;
  if (const uint32_t missing = required_attributes & ~candidate.attributes) {
    return absl::StrCat("lacks the required ", Names(missing));
  }
  if (const uint32_t banned = forbidden.attributes & candidate.attributes) {
    return absl::StrCat("has the forbidden ", Names(banned));
  }
  if (forbidden.HasCategory(candidate.category))
    return absl::StrCat("is of the forbidden category ", CategoryName(candidate.category));
  if (candidate.workspace_bytes > workspace_limit_bytes) {
    return absl::StrCat("needs ", FormatBytes(candidate.workspace_bytes),
                        " of workspace, over the limit of ", FormatBytes(workspace_limit_bytes));
  }
  int64_t needed =
      candidate.workspace_bytes + std::min(candidate.packed_bytes, kUnlimited / 2 / steps) * steps;
  if (needed > available_bytes && is_packed && is_packed(candidate))
    needed = candidate.workspace_bytes;
  if (needed > available_bytes) {
    return absl::StrCat("needs ", FormatBytes(needed), ", and the memory limit leaves ",
                        FormatBytes(available_bytes));
  }
  return "";
}

const Candidate* FindReference(std::span<const Candidate> candidates) {
  const auto found = std::ranges::find_if(candidates, &Candidate::is_reference);
  return found == candidates.end() ? nullptr : &*found;
}

bool IsForeign(const Candidate& candidate, const Candidate* reference) {
  return reference != nullptr && candidate.plugin_name() != reference->plugin_name();
}

absl::StatusOr<CandidateList> Rank(std::span<const Candidate> candidates,
                                   const Constraints& constraints) {
  if (candidates.empty()) return Unimplemented("no plugin has an algorithm for it");
  CandidateList ranking;
  for (const Candidate& candidate : candidates) {
    if (candidate.usable() && constraints.Rejection(candidate).empty())
      ranking.push_back(&candidate);
  }
  if (ranking.empty()) {
    const auto explain = [&](std::string* out, const Candidate& candidate) {
      absl::StrAppend(out, candidate.id, " ", constraints.Rejection(candidate));
    };
    return absl::FailedPreconditionError(
        absl::StrCat("no algorithm qualifies: ", absl::StrJoin(candidates, "; ", explain)));
  }
  const Candidate* reference = FindReference(candidates);
  std::ranges::stable_sort(ranking, {}, [&](const Candidate* c) {
    return std::tuple(c->naive(), IsForeign(*c, reference),
                      c->estimated_seconds > 0 ? c->estimated_seconds : INFINITY);
  });
  return ranking;
}

CandidateList Contenders(const CandidateList& ranking) {
  CandidateList contenders = ranking;
  std::erase_if(contenders, [&](const Candidate* c) { return c->naive() && c != ranking[0]; });
  return contenders;
}

CandidateList Hopefuls(const CandidateList& ranking) {
  // In nine networks on an Ice Lake Xeon, no winner's estimate was above 1.5 times the leader's.
  constexpr double kHopelessFactor = 2;
  const Candidate& leader = *ranking[0];
  CandidateList hopefuls = Contenders(ranking);
  std::erase_if(hopefuls, [&](const Candidate* candidate) {
    return leader.estimated_seconds > 0 && candidate->plugin_name() == leader.plugin_name() &&
           candidate->estimated_seconds > kHopelessFactor * leader.estimated_seconds;
  });
  return hopefuls;
}

absl::StatusOr<Choice> ChooseFromTrials(const CandidateList& ranking, const Trials& trials) {
  const Candidate *incumbent = nullptr, *fastest = nullptr;
  const Trial *incumbent_trial = nullptr, *fastest_trial = nullptr;
  std::vector<std::string> failures;
  for (const Candidate* candidate : ranking) {
    const Trial* trial = FindTrial(trials, candidate->id);
    if (trial != nullptr && trial->disqualified()) {
      failures.push_back(absl::StrCat(candidate->id, " ", trial->note));
      continue;
    }
    if (incumbent == nullptr) std::tie(incumbent, incumbent_trial) = std::pair(candidate, trial);
    if (trial != nullptr && trial->outcome == Trial::Outcome::kTimed &&
        (fastest == nullptr || trial->seconds < fastest_trial->seconds)) {
      std::tie(fastest, fastest_trial) = std::pair(candidate, trial);
    }
  }
  if (incumbent == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("no algorithm qualifies: ", absl::StrJoin(failures, "; ")));
  }
  if (incumbent_trial == nullptr) return Choice{incumbent, "heuristic; not yet tuned"};
  if (incumbent_trial->outcome != Trial::Outcome::kTimed) {
    return Choice{incumbent, absl::StrCat("heuristic; ", incumbent_trial->note)};
  }
  const double gain = incumbent_trial->seconds / fastest_trial->seconds;
  return UnlessAsFastWithMoreBits(
      fastest == incumbent ? Choice{incumbent, "fastest"}
      : gain < kClearWin
          ? Choice{incumbent, "heuristic; not clearly beaten"}
          : Choice{fastest, absl::StrFormat("fastest; %.2fx the heuristic's choice", gain)},
      ranking, trials);
}

absl::StatusOr<Choice> ChoosePinned(std::span<const Candidate> candidates,
                                    const Constraints& constraints, std::string_view pin) {
  std::vector<std::string_view> others;
  for (const Candidate& candidate : candidates) {
    const std::string rejection = constraints.Rejection(candidate);
    if (candidate.id == pin || candidate.name() == pin) {
      if (rejection.empty()) return Choice{&candidate, "pinned"};
      return absl::FailedPreconditionError(
          absl::StrCat("the pinned ", candidate.id, " ", rejection));
    }
    if (rejection.empty()) others.push_back(candidate.id);
  }
  return InvalidArgument("expected a pin to be one of ", absl::StrJoin(others, ", "), ", got '",
                         pin, "'");
}

}  // namespace quern
