#include "server/engine/referee.h"

#include <algorithm>

namespace quern {
namespace {

constexpr std::string_view kWhole = "one step", kParts = "several steps";

}  // namespace

// The heuristic's choice comes first.
std::vector<Candidate> Referee::AllowedCandidates(const Problem& problem) const {
  const std::vector<Candidate> candidates =
      context_.device().ListCandidates(problem, Device::Listing::kForHeuristic);
  std::vector<Candidate> allowed;
  for (const Candidate* own :
       Rank(candidates, ConstraintsOf(context_.policy)).value_or(CandidateList()))
    allowed.push_back(*own);
  return allowed;
}

// A pin is kept by whichever way has a step of its name with its algorithm.
std::optional<bool> Referee::SplitsForPins(const Proposal& whole,
                                           std::span<const Proposal> parts) const {
  const std::map<std::string, std::string>& pins = context_.policy.pins;
  const auto is_lost = [&](const Proposal& part) {
    return part.name != whole.name && pins.contains(std::string(part.name));
  };
  if (std::ranges::any_of(parts, is_lost)) return true;
  const auto pin = pins.find(std::string(whole.name));
  if (pin == pins.end()) return std::nullopt;
  const auto runs = [&](const Proposal& own) {
    return own.name == whole.name &&
           ChoosePinned(context_.device().ListCandidates(own.problem), {}, pin->second).ok();
  };
  return !runs(whole) && std::ranges::any_of(parts, runs);
}

// Each step runs the heuristic's choice, since tuning the losing way would double the tuning.
Trials Referee::Time(const Proposal& whole, std::span<const Proposal> parts) const {
  std::vector<Tuner::Relay> relays = {{std::string(kWhole)}, {std::string(kParts)}};
  for (size_t i = 0; i <= parts.size(); ++i) {
    const Problem& problem = (i == 0 ? whole : parts[i - 1]).problem;
    std::vector<Candidate> candidates = AllowedCandidates(problem);
    if (candidates.empty()) return {{.algorithm = std::string(kParts), .note = "are not allowed"}};
    relays[i == 0 ? 0 : 1].legs.push_back({&problem, std::move(candidates[0])});
  }
  return context_.engine.selector(context_.device()).tuner().Race(relays, *tuning_);
}

bool Referee::Decide(const Proposal& whole, std::span<const Proposal> parts,
                     const std::string& key) {
  // Steps that are timed apart do not pass their data through the caches as they would in a model.
  constexpr double kClearWin = 1.06;
  const std::vector<Candidate> candidates = AllowedCandidates(whole.problem);
  const bool guess =
      !candidates.empty() && (candidates[0].flags & QUERN_CANDIDATE_PREFERS_PARTS) != 0;
  const Policy::Tuning tuning = context_.policy.tuning;
  if (tuning == Policy::Tuning::kHeuristic || context_.accelerator != nullptr ||
      IsTooSmallToTime(whole.problem)) {
    return guess;
  }
  AlgorithmCache& cache = context_.engine.selector(context_.device()).cache();
  Trials trials = cache.Find(key);
  if (trials.empty() && tuning == Policy::Tuning::kProfile) {
    provisional_ |= tuning_ == nullptr;
    if (tuning_ != nullptr) trials = Time(whole, parts);
    if (!trials.empty()) cache.Store(key, trials);
  }
  const Trial *guessed = FindTrial(trials, guess ? kParts : kWhole),
              *other = FindTrial(trials, guess ? kWhole : kParts);
  const auto is_timed = [](const Trial* trial) {
    return trial != nullptr && trial->outcome == Trial::Outcome::kTimed;
  };
  return guess !=
         (is_timed(guessed) && is_timed(other) && other->seconds * kClearWin < guessed->seconds);
}

bool Referee::Splits(const Proposal& whole, std::span<const Proposal> parts) {
  if (const std::optional<bool> pinned = SplitsForPins(whole, parts)) return *pinned;
  // What the parts may run depends on what is forbidden.
  const Kinds forbidden = context_.policy.AllForbidden();
  const std::string key =
      absl::StrCat(whole.problem.ClassToString(), ", or in ", parts.size(), " steps, without ",
                   forbidden.attributes, "/", forbidden.categories);
  const auto [entry, added] = decisions_.try_emplace(key);
  if (added) entry->second = Decide(whole, parts, key);
  return entry->second;
}

}  // namespace quern
