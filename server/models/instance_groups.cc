#include "server/models/instance_groups.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

using Group = inference::ModelInstanceGroup;

constexpr char kOnCpu[] = "cpu", kOnAnyGpu[] = "cuda";

// As values of the option `device`, in order and each once.
std::vector<std::string> AskedDevices(const inference::ModelConfig& config) {
  std::vector<std::string> devices;
  const auto add = [&](std::string device) {
    if (std::ranges::count(devices, device) == 0) devices.push_back(std::move(device));
  };
  for (const Group& group : config.instance_group()) {
    if (group.kind() == Group::KIND_CPU) {
      add(kOnCpu);
    } else if (group.gpus().empty() && group.kind() == Group::KIND_GPU) {
      add(kOnAnyGpu);
    } else {
      for (int32_t gpu : group.gpus()) add(absl::StrCat(kOnAnyGpu, ":", gpu));
    }
  }
  return devices;
}

}  // namespace

absl::StatusOr<GroupPlacement> GroupPlacement::Choose(const inference::ModelConfig& config,
                                                      const Engine& engine,
                                                      std::string_view default_device) {
  const std::vector<std::string> asked = AskedDevices(config);
  if (asked.empty()) return GroupPlacement();
  const auto is_present_gpu = [&](std::string_view device) {
    return device != kOnCpu && engine.FindAccelerator(device).ok();
  };
  const auto gpu = std::ranges::find_if(asked, is_present_gpu);
  const bool has_gpus = is_present_gpu(kOnAnyGpu);
  const auto needs_gpu = [](const Group& group) { return group.kind() == Group::KIND_GPU; };
  if (gpu == asked.end() && has_gpus && std::ranges::any_of(config.instance_group(), needs_gpu)) {
    return absl::FailedPreconditionError(
        absl::StrCat("instance_group asks for ", absl::StrJoin(asked, ", "),
                     ", and this daemon has no GPU of such a number"));
  }

  GroupPlacement placement{gpu == asked.end() ? kOnCpu : *gpu};
  if (asked != std::vector{placement.device}) {
    const std::string outcome = gpu != asked.end()
                                    ? absl::StrCat("Quern runs one copy of a model, on ", *gpu)
                                    : absl::StrCat("there is no ", has_gpus ? "such " : "",
                                                   "GPU, so the model runs on the CPU");
    placement.warning =
        absl::StrCat("instance_group asks for ", absl::StrJoin(asked, ", "), ", but ", outcome);
  }
  // No GPU was named, so the daemon's choice of one holds, and so does `auto`'s way back to the
  // CPU.
  if (placement.device == kOnAnyGpu) placement.device = default_device == kOnCpu ? "auto" : "";
  return placement;
}

}  // namespace quern
