#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/operator.h"
#include "plugins/abi/plugin.h"

namespace quern {

// An opened shared object.
class Plugin {
 public:
  // A QuernDeviceInfo that the host can keep.
  struct DeviceInfo {
    std::string kind, uuid, description;
    QuernDevice* handle;
    const QuernDeviceApi* api;
    int64_t memory_bytes;
  };

  // Fails with UNAVAILABLE if the plugin is sound but has nothing to run on here.
  static absl::StatusOr<std::shared_ptr<const Plugin>> Load(const std::filesystem::path& path);
  ~Plugin();
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;

  std::string_view name() const { return api_.name; }
  const std::filesystem::path& path() const { return path_; }
  // A hash of the file.
  const std::string& build() const { return build_; }
  const std::vector<DeviceInfo>& devices() const { return devices_; }
  const std::vector<Operator>& operators() const { return operators_; }
  const QuernPluginApi& api() const { return api_; }
  QuernPlugin* handle() const { return handle_; }

 private:
  Plugin(const QuernPluginApi& api, QuernPlugin* handle) : api_(api), handle_(handle) {}
  absl::Status FindDevices();

  const QuernPluginApi& api_;
  QuernPlugin* const handle_;
  std::filesystem::path path_;
  std::string build_;
  std::vector<DeviceInfo> devices_;
  std::vector<Operator> operators_;
};

using Plugins = std::vector<std::shared_ptr<const Plugin>>;

struct PluginSet {
  struct Skipped {
    std::filesystem::path path;
    std::string reason;
  };
  Plugins loaded;
  std::vector<Skipped> skipped;
};

// Tries each .so file in order of name, and logs what became of it. Call it before starting
// threads: some drivers deadlock with the loader.
PluginSet LoadPlugins(const std::filesystem::path& folder);

}  // namespace quern
