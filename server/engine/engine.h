#pragma once

#include <filesystem>
#include <vector>

#include "graph/ir/operator.h"
#include "server/engine/device/accelerator.h"
#include "server/engine/device/cpu.h"
#include "server/engine/job_queue.h"
#include "server/engine/tuning/selector.h"
#include "server/engine/weights/weight_store.h"

namespace quern {

// What all models share. Thread-safe, and must outlive them.
class Engine {
 public:
  struct Limits {
    int64_t tensor_bytes = int64_t{16} << 30;
    // Of one picture that a graph decodes.
    int64_t image_pixels = int64_t{1} << 26;
    // Of one stage of one model.
    size_t plans = 32;
    // Of packed weights in the data folder.
    int64_t weight_cache_bytes = int64_t{8} << 30;
  };
  struct Settings {
    std::filesystem::path plugin_folder;
    // If empty, nothing is kept across restarts.
    std::filesystem::path data_folder;
    // For these three, 0 means what the hardware and the cgroup allow.
    int threads = 0;
    int64_t memory_limit_bytes = 0;
    int64_t accelerator_memory_limit_bytes = 0;
    Limits limits;
  };

  explicit Engine(const Settings& settings)
      : Engine(settings, LoadPlugins(settings.plugin_folder)) {}

  const OperatorRegistry& operators() const { return operators_; }
  const std::vector<PluginSet::Skipped>& skipped_plugins() const { return skipped_plugins_; }
  const std::filesystem::path& data_folder() const { return data_folder_; }
  const Limits& limits() const { return limits_; }

  Cpu& cpu() { return cpu_; }
  // The CPU, and then the accelerators.
  const std::vector<Device*>& devices() const { return devices_; }
  // Takes a device's name, a kind for the first of that kind, or "auto". Null means the CPU.
  absl::StatusOr<Accelerator*> FindAccelerator(std::string_view name) const;
  Selector& selector(const Device& device) { return selectors_.at(&device); }
  WeightStore& weights() { return weights_; }
  // Whether there are kernels, and no device is lost.
  bool ready() const;

  // These two cover every device.
  void ReleaseArenas();
  absl::Status FlushCaches();

  JobQueue& idle_worker() { return idle_worker_; }
  // For short jobs, which must not wait behind tuning.
  JobQueue& janitor() { return janitor_; }

 private:
  Engine(const Settings& settings, PluginSet plugins);

  const std::filesystem::path data_folder_;
  const Limits limits_;
  const OperatorRegistry operators_;
  const std::vector<PluginSet::Skipped> skipped_plugins_;
  Cpu cpu_;
  const std::vector<std::unique_ptr<Accelerator>> accelerators_;
  std::vector<Device*> devices_;
  std::map<const Device*, Selector> selectors_;
  WeightStore weights_;
  // Last, so that they stop first.
  JobQueue idle_worker_, janitor_;
};

}  // namespace quern
