#include "server/engine/engine.h"

#include "graph/ops/standard_operators.h"
#include "server/engine/system/machine.h"

namespace quern {
namespace {

// The rest is for messages in flight, code and the heap's slack.
int64_t DefaultMemoryLimit() { return UsableMemoryBytes() / 4 * 3; }

std::filesystem::path CacheFile(const std::filesystem::path& data_folder, std::string_view device) {
  if (data_folder.empty()) return {};
  return data_folder / "algorithms" / absl::StrCat(device, ".cache");
}

}  // namespace

Engine::Engine(const Settings& settings, PluginSet plugins)
    : data_folder_(settings.data_folder),
      operators_(StandardOperators()),
      skipped_plugins_(std::move(plugins.skipped)),
      device_(std::move(plugins.loaded),
              settings.threads > 0 ? settings.threads : UsableProcessors(),
              settings.memory_limit_bytes > 0 ? settings.memory_limit_bytes : DefaultMemoryLimit()),
      selector_(device_, CacheFile(settings.data_folder, device_.name())) {}

}  // namespace quern
