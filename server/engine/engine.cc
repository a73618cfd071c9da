#include "server/engine/engine.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "graph/ops/standard_operators.h"
#include "server/engine/system/machine.h"

namespace quern {
namespace {

// The rest is for messages in flight, code and the heap's slack.
int64_t DefaultMemoryLimit() { return UsableMemoryBytes() / 4 * 3; }

std::filesystem::path CacheFile(const std::filesystem::path& data_folder, std::string_view device) {
  if (data_folder.empty()) return {};
  return data_folder / "algorithms" / (absl::StrReplaceAll(device, {{":", "-"}}) + ".cache");
}

OperatorRegistry AllOperators(const Plugins& plugins) {
  OperatorRegistry registry = StandardOperators();
  for (const std::shared_ptr<const Plugin>& plugin : plugins) {
    for (const Operator& op : plugin->operators()) registry.Add(op);
  }
  return registry;
}

}  // namespace

Engine::Engine(const Settings& settings, PluginSet plugins)
    : data_folder_(settings.data_folder),
      limits_(settings.limits),
      operators_(AllOperators(plugins.loaded)),
      skipped_plugins_(std::move(plugins.skipped)),
      cpu_(plugins.loaded, settings.threads > 0 ? settings.threads : UsableProcessors(),
           settings.memory_limit_bytes > 0 ? settings.memory_limit_bytes : DefaultMemoryLimit()),
      accelerators_(Accelerator::Discover(plugins.loaded, cpu_.memory(),
                                          settings.accelerator_memory_limit_bytes)),
      devices_{&cpu_},
      weights_(cpu_,
               {data_folder_.empty() ? "" : data_folder_ / "weights", limits_.weight_cache_bytes}) {
  for (const std::unique_ptr<Accelerator>& accelerator : accelerators_)
    devices_.push_back(accelerator.get());
  for (Device* device : devices_)
    selectors_.try_emplace(device, *device, CacheFile(data_folder_, device->name()));
}

absl::StatusOr<Accelerator*> Engine::FindAccelerator(std::string_view name) const {
  if (name == cpu_.name() || (name == "auto" && accelerators_.empty())) return nullptr;
  std::string message = absl::StrCat("there is no device '", name, "'; this daemon has cpu");
  for (const std::unique_ptr<Accelerator>& device : accelerators_) {
    if (name == "auto" || device->name() == name || device->name() == absl::StrCat(name, ":0"))
      return device.get();
    absl::StrAppend(&message, ", ", device->name());
  }
  for (const auto& [path, reason] : skipped_plugins_)
    absl::StrAppend(&message, "; it skipped ", path.filename().string(), ": ", reason);
  return absl::FailedPreconditionError(message);
}

bool Engine::ready() const {
  return !cpu_.backends().empty() && std::ranges::all_of(devices_, [](Device* device) {
    return device->health().status().ok();
  });
}

void Engine::ReleaseArenas() {
  for (Device* device : devices_) device->ReleaseArenas();
}

absl::Status Engine::FlushCaches() {
  absl::Status status;
  for (auto& [device, selector] : selectors_) status.Update(selector.cache().Flush());
  return status;
}

}  // namespace quern
