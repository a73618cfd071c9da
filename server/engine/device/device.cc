#include "server/engine/device/device.h"

#include <algorithm>
#include <utility>

#include "server/engine/device/abi_problem.h"
#include "server/engine/system/log.h"

namespace quern {

Device::Device(std::string name, std::string description, std::vector<Backend> backends,
               int64_t memory_limit_bytes, MemoryBudget::Source source)
    : name_(std::move(name)),
      description_(std::move(description)),
      backends_(std::move(backends)),
      health_(name_),
      memory_(memory_limit_bytes, std::move(source)) {}

std::string Device::Environment() const {
  std::string environment = description_;
  if (workers() > 0) absl::StrAppend(&environment, "; ", workers(), " threads");
  for (const auto& [plugin, device] : backends_) {
    absl::StrAppend(&environment, "; ", plugin->name(), " ", plugin->build());
    if (device->description != description_)
      absl::StrAppend(&environment, " (", device->description, ")");
  }
  return environment;
}

std::vector<Candidate> Device::ListCandidates(const Problem& problem, Listing listing) const {
  const AbiProblem abi(problem, side(), workers());
  std::vector<Candidate> all;
  for (const Backend& backend : backends_) {
    absl::StatusOr<std::vector<Candidate>> listed = backend.ListCandidates(*abi.get(), health_);
    if (listed.ok()) {
      std::ranges::move(*listed, std::back_inserter(all));
    } else if (health_.status().ok()) {
      LogWarning(absl::StrCat("plugin ", backend.plugin->name(),
                              " failed to list its algorithms for ", problem.ToString(), ": ",
                              listed.status().message()));
    }
    const auto is_tuned = [](const Candidate& own) { return own.usable() && !own.naive(); };
    if (listing == Listing::kForHeuristic && std::ranges::any_of(all, &Candidate::is_reference) &&
        std::ranges::any_of(all, is_tuned)) {
      break;
    }
  }
  const absl::MutexLock lock(mutex_);
  for (size_t i = 0; i < all.size() && !failures_.empty(); ++i) {
    if (const auto failure = failures_.find({problem.Key(), all[i].id}); failure != failures_.end())
      all[i].unusable_reason = absl::StrCat("failed when it ran: ", failure->second);
  }
  return all;
}

void Device::Disqualify(const Problem& problem, const std::string& algorithm,
                        std::string_view failure) {
  const absl::MutexLock lock(mutex_);
  failures_[{problem.Key(), algorithm}] = failure;
}

absl::StatusOr<Kernel> Device::CreateKernel(const Problem& problem,
                                            const Candidate& candidate) const {
  return candidate.backend->CreateKernel(*AbiProblem(problem, side(), workers()).get(), candidate,
                                         health_);
}

absl::StatusOr<std::pair<Candidate, Kernel>> Device::DescribeAndCreateKernel(
    const Problem& problem, const Candidate& like) const {
  return like.backend->DescribeAndCreateKernel(*AbiProblem(problem, side(), workers()).get(), like,
                                               health_);
}

}  // namespace quern
