#include "client/cli/advice.h"

#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/cli/console.h"
#include "client/cli/profile_totals.h"

namespace quern::cli {
namespace {

// Less than this is lost in the noise between two profiles.
constexpr double kShareWorthAdvice = 0.05;

// Words of the daemon's, and what to do about them. The first that matches counts.
struct Cause {
  std::string_view words, remedy;
};

// In the reason for which an algorithm was chosen.
constexpr Cause kCausesOfChoice[] = {
    {"pinned", "Load without --pin, so that the tuner chooses."},
    {"reproducible", "Load without --reproducible, which ignores timings."},
    {"budget", "Run `quern cache clear`, and load with a longer --tuning-budget."},
    {"not yet", "Load with --shape for these shapes, and --tuning profile, to tune them at once."},
};

// In the reason for which a candidate was rejected.
constexpr Cause kCausesOfRejection[] = {
    {"forbidden REDUCED_PRECISION", "If fewer bits will do, load with --precision tf32."},
    {"forbidden BFLOAT16", "If 8 bits of each factor will do, load with --precision bfloat16."},
    {"forbidden", "Load without --forbid."},
    {"lacks the required", "Load without --require and --reproducible."},
    {"of workspace, over the limit", "Load with a larger --workspace-limit."},
    {"the memory limit leaves", "Start quernd with a larger --memory-limit."},
};

const Cause* FindCause(std::span<const Cause> causes, std::string_view text) {
  const auto found = std::ranges::find_if(
      causes, [&](const Cause& cause) { return absl::StrContains(text, cause.words); });
  return found == causes.end() ? nullptr : &*found;
}

// What the options keep from running this node, if anything.
const Cause* FindExclusion(const v1::NodeProfile& node) {
  const Cause* found = nullptr;
  for (const v1::CandidateProfile& candidate : node.candidates()) {
    if (candidate.category() == "NAIVE") continue;
    const Cause* cause = FindCause(kCausesOfRejection, candidate.rejection());
    // What the user has ruled out matters more than what the default precision does.
    if (cause != nullptr && !absl::StrContains(cause->remedy, "--precision")) return cause;
    if (found == nullptr) found = cause;
  }
  return found;
}

// The remedy is there to be pasted, so a name that would be cut or need quotes is left out.
std::string PinRemedy(const v1::NodeProfile& node, const v1::CandidateProfile& candidate) {
  const std::string pin = absl::StrCat(node.name(), "=", candidate.plugin(), "/", candidate.name());
  const bool fits = pin.size() <= 76 && std::ranges::all_of(pin, [](char c) {
                      return absl::ascii_isalnum(c) || absl::StrContains("_-./:=", c);
                    });
  return fits ? absl::StrCat("Load with --pin ", pin)
              : "Find them in the profile without --brief, and load with --pin NODE=ALGORITHM.";
}

void AdviseOnFasterCandidates(const v1::Profile& profile, std::vector<Advice>& advice) {
  // A candidate that is timed alone has the caches to itself, so a small lead means little.
  constexpr double kClearlyFaster = 0.85;
  std::map<std::string, double> savings;
  for (const v1::NodeProfile& node : profile.nodes()) {
    const auto chosen = std::ranges::find_if(node.candidates(), &v1::CandidateProfile::chosen);
    if (chosen == node.candidates().end()) continue;
    const double seconds = chosen->has_seconds()
                               ? chosen->seconds()
                               : node.seconds() / std::max<uint64_t>(node.runs(), 1);
    const v1::CandidateProfile* fastest = nullptr;
    for (const v1::CandidateProfile& candidate : node.candidates()) {
      if (candidate.has_seconds() &&
          candidate.seconds() < (fastest ? fastest->seconds() : kClearlyFaster * seconds)) {
        fastest = &candidate;
      }
    }
    if (fastest == nullptr) continue;
    const Cause* cause = FindCause(kCausesOfChoice, node.reason());
    const std::string remedy = cause != nullptr ? std::string(cause->remedy)
                               : node.reason() == "heuristic"
                                   ? "Load with --tuning profile, so that timings decide."
                                   : PinRemedy(node, *fastest);
    savings[remedy] += node.share() * (1 - fastest->seconds() / seconds);
  }
  for (const auto& [remedy, share] : savings) {
    advice.push_back({absl::StrCat("Candidates that were faster on their own may save ",
                                   FormatShare(share), " of the time."),
                      remedy, share});
  }
}

void AdviseOnExclusions(const v1::Profile& profile, std::vector<Advice>& advice) {
  for (const Cause& cause : kCausesOfRejection) {
    const double share = ShareOf(
        profile, [&](const v1::NodeProfile& node) { return FindExclusion(node) == &cause; });
    advice.push_back({absl::StrCat("The options rule out candidates for nodes that take ",
                                   FormatShare(share), " of the time."),
                      std::string(cause.remedy), share});
  }
}

void AdviseOnReferenceKernels(const v1::Profile& profile, std::vector<Advice>& advice) {
  std::map<std::string, double> shares;
  double total = 0;
  for (const v1::NodeProfile& node : profile.nodes()) {
    // Where the user's own options are the cause, other advice names them.
    if (!node.on_reference_kernel() || node.reason() == "pinned" || FindExclusion(node)) continue;
    shares[MainOperator(node)] += node.share();
    total += node.share();
  }
  if (shares.empty()) return;
  const auto most = std::ranges::max_element(shares, {}, [](const auto& op) { return op.second; });
  advice.push_back({absl::StrCat("No tuned kernel runs ", FormatShare(total),
                                 " of the time, above all in ", most->first, "."),
                    "Without --brief, the profile says why each candidate refuses. Most need "
                    "float32.",
                    total});
}

void AdviseOnFallback(const v1::Profile& profile, std::vector<Advice>& advice) {
  const auto transfers = [](const v1::NodeProfile& node) { return node.algorithm() == "transfer"; };
  if (std::ranges::none_of(profile.nodes(), transfers)) return;
  const double share = ShareOf(profile, [&](const v1::NodeProfile& node) {
    return transfers(node) || node.device() == "cpu";
  });
  advice.push_back({absl::StrCat("Nodes that fall back to the CPU take ", FormatShare(share),
                                 " of the time, with their transfers."),
                    "`quern plan` lists them. Compare with a load under --device cpu.", share});
}

}  // namespace

std::vector<Advice> Advise(const v1::Profile& profile) {
  std::vector<Advice> advice;
  AdviseOnFasterCandidates(profile, advice);
  AdviseOnExclusions(profile, advice);
  AdviseOnReferenceKernels(profile, advice);
  AdviseOnFallback(profile, advice);
  std::erase_if(advice, [](const Advice& item) { return item.share < kShareWorthAdvice; });
  std::ranges::stable_sort(advice, std::greater(), &Advice::share);
  // Planning comes last because only a first request pays for it.
  if (const double share = PlanningShare(profile); share >= 2 * kShareWorthAdvice) {
    advice.push_back({absl::StrCat("Planning adds ", FormatSeconds(profile.planning_seconds()),
                                   " to the first request with these shapes."),
                      "Load with --shape for the shapes that you serve, or with a longer "
                      "--plan-idle-time.",
                      share});
  }
  if (advice.empty()) {
    advice.push_back({"Nothing stands out: no other candidate or option would clearly save time.",
                      "For more throughput, profile a larger batch with --shape."});
  }
  return advice;
}

}  // namespace quern::cli
