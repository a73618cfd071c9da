#pragma once

#include "graph/scheduling/fusion.h"
#include "server/engine/plan_context.h"

namespace quern {

// Decides, for one outline, between a step and several that compute the same: layers that are
// joined or apart, or a kernel that reads its inputs as they lie or after a copy. The two are timed
// in turns, and the result is cached by size class as an algorithm's is.
class Referee {
 public:
  // With no `tuning`, nothing is measured.
  Referee(const PlanContext& context, const Tuner::Conditions* tuning)
      : context_(context), tuning_(tuning) {}

  // A SplitOracle.
  bool Splits(const Proposal& whole, std::span<const Proposal> parts);

  // Whether some decision is the plugins' guess only because there was no time to tune.
  bool provisional() const { return provisional_; }

 private:
  std::vector<Candidate> AllowedCandidates(const Problem& problem) const;
  bool Decide(const Proposal& whole, std::span<const Proposal> parts, const std::string& key);
  std::optional<bool> SplitsForPins(const Proposal& whole, std::span<const Proposal> parts) const;
  Trials Time(const Proposal& whole, std::span<const Proposal> parts) const;

  const PlanContext& context_;
  const Tuner::Conditions* const tuning_;
  // By the key of the whole. Networks repeat their blocks.
  absl::flat_hash_map<std::string, bool> decisions_;
  bool provisional_ = false;
};

}  // namespace quern
