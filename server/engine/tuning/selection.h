// The rules by which one of a problem's candidates is chosen. Nothing here runs or times anything.
#pragma once

#include <limits>
#include <span>
#include <string>
#include <vector>

#include "server/engine/device/candidate.h"
#include "server/engine/tuning/trial.h"

namespace quern {

// What binds the heuristic, the cache and the tuner alike.
struct Constraints {
  static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

  // Why the candidate may not run, or empty if it may.
  std::string Rejection(const Candidate& candidate) const;

  uint32_t required_attributes = 0;
  Kinds forbidden;
  int64_t workspace_limit_bytes = kUnlimited;
  // What the device's budget leaves for the workspace and the packed weights.
  int64_t available_bytes = kUnlimited;
  // How many steps have this problem, each with weights of its own.
  int64_t steps = 1;
  // If set, tells which packed weights exist already and so cost nothing.
  std::function<bool(const Candidate&)> is_packed;
};

using CandidateList = std::vector<const Candidate*>;

// The usable NAIVE candidate that others are checked against, or null. Its plugin is the trusted
// one: the heuristic prefers its algorithms to another plugin's, all but the reference itself.
const Candidate* FindReference(std::span<const Candidate> candidates);
bool IsForeign(const Candidate& candidate, const Candidate* reference);

// The candidates that meet the constraints, the heuristic's choice first. If there is none, the
// error lists each candidate and why not.
absl::StatusOr<CandidateList> Rank(std::span<const Candidate> candidates,
                                   const Constraints& constraints);

// Those of a ranking that are worth timing: a NAIVE one is only if it leads.
CandidateList Contenders(const CandidateList& ranking);
// Those of them that might win. One that its own plugin expects to lose by far is left out.
CandidateList Hopefuls(const CandidateList& ranking);

struct Choice {
  const Candidate* candidate;
  // For users.
  std::string reason;
  // Tuning, which was not allowed now, might give a better one.
  bool provisional = false;
};

// Keeps the heuristic's choice unless it was disqualified or clearly beaten. One that rounds must
// also have clearly beaten those that round less.
absl::StatusOr<Choice> ChooseFromTrials(const CandidateList& ranking, const Trials& trials);

// `pin` is "plugin/name", or a name alone.
absl::StatusOr<Choice> ChoosePinned(std::span<const Candidate> candidates,
                                    const Constraints& constraints, std::string_view pin);

}  // namespace quern
