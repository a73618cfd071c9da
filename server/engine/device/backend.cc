#include "server/engine/device/backend.h"

#include <algorithm>

#include "graph/ir/errors.h"

namespace quern {
namespace {

// The size in ABI 1.0, which later minors only exceed.
constexpr size_t kFrozenCandidateBytes =
    offsetof(QuernCandidate, overwritable_inputs) + sizeof(uint64_t);

Candidate FromAbi(const Backend& backend, const QuernCandidate& listed) {
  Candidate candidate{.backend = &backend,
                      .id = absl::StrCat(backend.plugin->name(), "/", listed.name),
                      .category = listed.category,
                      .attributes = listed.attributes};
  if (listed.unusable_reason != nullptr) {
    candidate.unusable_reason = *listed.unusable_reason != 0 ? listed.unusable_reason : "unusable";
    return candidate;
  }
  // No budget reaches this, and sums of it cannot overflow.
  constexpr uint64_t kMaxBytes = uint64_t{1} << 60;
  candidate.estimated_seconds = listed.estimated_seconds;
  candidate.workspace_bytes = static_cast<int64_t>(std::min(listed.workspace_bytes, kMaxBytes));
  candidate.packed_bytes = static_cast<int64_t>(std::min(listed.packed_bytes, kMaxBytes));
  candidate.packed_inputs = listed.packed_inputs;
  candidate.packing = listed.packing != nullptr ? listed.packing : listed.name;
  candidate.overwritable_inputs = listed.overwritable_inputs;
  if (listed.struct_size >= offsetof(QuernCandidate, flags) + sizeof(listed.flags))
    candidate.flags = listed.flags;
  return candidate;
}

struct CandidateCollector {
  static void Add(void* self, const QuernCandidate* listed) {
    auto& [backend, candidates] = *static_cast<CandidateCollector*>(self);
    if (listed->struct_size >= kFrozenCandidateBytes)
      candidates.push_back(FromAbi(backend, *listed));
  }

  const Backend& backend;
  std::vector<Candidate> candidates;
};

}  // namespace

std::vector<Backend> Backend::Serving(const Plugins& plugins, std::string_view kind,
                                      std::string_view uuid) {
  std::vector<Backend> backends;
  for (const std::shared_ptr<const Plugin>& plugin : plugins) {
    for (const Plugin::DeviceInfo& device : plugin->devices()) {
      if (device.kind == kind && device.uuid == uuid) backends.push_back({plugin, &device});
    }
  }
  return backends;
}

absl::StatusOr<std::vector<Candidate>> Backend::ListCandidates(const QuernProblem& problem,
                                                               Health& health) const {
  CandidateCollector listing{*this};
  ABSL_RETURN_IF_ERROR(health.Invoke(plugin->api().list_candidates, plugin->handle(),
                                     device->handle, &problem, CandidateCollector::Add,
                                     static_cast<void*>(&listing)));
  return std::move(listing.candidates);
}

absl::StatusOr<Kernel> Backend::CreateKernel(const QuernProblem& problem,
                                             const Candidate& candidate, Health& health) const {
  QuernKernel* kernel = nullptr;
  const std::string name(candidate.name());
  ABSL_RETURN_IF_ERROR(health.Invoke(plugin->api().create_kernel, plugin->handle(), device->handle,
                                     &problem, name.c_str(), &kernel));
  return Kernel(plugin->api(), health, kernel);
}

absl::StatusOr<std::pair<Candidate, Kernel>> Backend::DescribeAndCreateKernel(
    const QuernProblem& problem, const Candidate& like, Health& health) const {
  const QuernPluginApi& api = plugin->api();
  const auto unusable = [&] {
    return absl::NotFoundError(absl::StrCat(like.id, " is not usable"));
  };
  if (api.struct_size < offsetof(QuernPluginApi, describe_and_create_kernel) + sizeof(void*) ||
      api.describe_and_create_kernel == nullptr) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Candidate> all, ListCandidates(problem, health));
    const auto found = std::ranges::find(all, like.id, &Candidate::id);
    if (found == all.end() || !found->usable()) return unusable();
    ABSL_ASSIGN_OR_RETURN(Kernel kernel, CreateKernel(problem, *found, health));
    return std::pair(*found, std::move(kernel));
  }
  CandidateCollector described{*this};
  QuernKernel* created = nullptr;
  const std::string name(like.name());
  ABSL_RETURN_IF_ERROR(health.Invoke(
      api.describe_and_create_kernel, plugin->handle(), device->handle, &problem, name.c_str(),
      CandidateCollector::Add, static_cast<void*>(&described), &created));
  Kernel kernel(api, health, created);
  if (described.candidates.size() != 1 || !described.candidates[0].usable()) return unusable();
  return std::pair(std::move(described.candidates[0]), std::move(kernel));
}

}  // namespace quern
