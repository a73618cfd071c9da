#pragma once

#include <filesystem>
#include <vector>

#include "graph/ir/operator.h"
#include "server/engine/device/device.h"
#include "server/engine/job_queue.h"
#include "server/engine/tuning/selector.h"

namespace quern {

// What all models share. Thread-safe, and must outlive them.
class Engine {
 public:
  struct Settings {
    std::filesystem::path plugin_folder;
    // If empty, nothing is kept across restarts.
    std::filesystem::path data_folder;
    // For these two, 0 means what the machine and its cgroup allow.
    int threads = 0;
    int64_t memory_limit_bytes = 0;
  };

  explicit Engine(const Settings& settings)
      : Engine(settings, LoadPlugins(settings.plugin_folder)) {}

  const OperatorRegistry& operators() const { return operators_; }
  const std::vector<PluginSet::Skipped>& skipped_plugins() const { return skipped_plugins_; }
  const std::filesystem::path& data_folder() const { return data_folder_; }
  Device& device() { return device_; }
  Selector& selector() { return selector_; }
  JobQueue& idle_worker() { return idle_worker_; }
  // For short jobs, which must not wait behind tuning.
  JobQueue& janitor() { return janitor_; }

 private:
  Engine(const Settings& settings, PluginSet plugins);

  const std::filesystem::path data_folder_;
  const OperatorRegistry operators_;
  const std::vector<PluginSet::Skipped> skipped_plugins_;
  Device device_;
  Selector selector_;
  // Last, so that they stop first.
  JobQueue idle_worker_, janitor_;
};

}  // namespace quern
