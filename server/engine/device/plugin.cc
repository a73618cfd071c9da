#include "server/engine/device/plugin.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "graph/ir/errors.h"
#include "server/engine/device/health.h"
#include "server/engine/device/plugin_operator.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

// The sizes in ABI 1.0, which later minors only exceed.
constexpr size_t kFrozenApiBytes = offsetof(QuernPluginApi, operators) + sizeof(void*);
constexpr size_t kFrozenDeviceApiBytes =
    offsetof(QuernDeviceApi, destroy_recording) + sizeof(void*);

void LogForPlugin(QuernLogLevel level, const char* message) {
  if (level >= QUERN_LOG_WARNING) return LogWarning(message);
  if (level == QUERN_LOG_INFO) return LogInfo(message);
  LogDebug(message);
}

// The loader maps a file that was cut short without complaint, and then faults on it.
bool IsTruncatedElf(std::string_view content) {
  Elf64_Ehdr header;
  if (!content.starts_with(ELFMAG) || content.size() < sizeof(header)) return false;
  std::memcpy(&header, content.data(), sizeof(header));
  return header.e_ident[EI_CLASS] == ELFCLASS64 &&
         header.e_shoff + size_t{header.e_shnum} * header.e_shentsize > content.size();
}

// A plugin cannot say that the machine lacks its hardware if its libraries are missing too. So its
// file may hold the name of the driver's library, and where that is absent nothing is amiss.
absl::Status LoadFailure(std::string_view content, const std::string& reason) {
  constexpr std::string_view kMarker = "QUERN_DRIVER=";
  const size_t marker = content.find(kMarker);
  if (marker == std::string_view::npos || !absl::StrContains(reason, "cannot open shared object"))
    return InvalidArgument(reason);
  content.remove_prefix(marker + kMarker.size());
  const std::string driver(content.substr(0, content.find('\0')));
  if (dlopen(driver.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) return InvalidArgument(reason);
  return absl::UnavailableError(absl::StrCat("there is no driver (", driver, "), and ", reason));
}

absl::StatusOr<const QuernPluginApi*> QueryApi(const std::filesystem::path& path,
                                               std::string_view content) {
  // Never closed, because static destructors in unloaded code crash at exit. Links are resolved so
  // that it finds the libraries beside it.
  void* library = dlopen(std::filesystem::canonical(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return LoadFailure(content, dlerror());
  auto* query =
      reinterpret_cast<decltype(&quern_plugin_query)>(dlsym(library, "quern_plugin_query"));
  if (query == nullptr) return InvalidArgument("not a plugin: it lacks quern_plugin_query");
  static constexpr QuernHostApi kHost{sizeof(kHost), QUERN_ABI_MAJOR, QUERN_ABI_MINOR,
                                      LogForPlugin};
  const QuernPluginApi* api = query(&kHost);
  if (api == nullptr) return InvalidArgument("quern_plugin_query returned nothing");
  if (api->abi_major != QUERN_ABI_MAJOR) {
    return InvalidArgument("expected plugin ABI major version ", QUERN_ABI_MAJOR, ", got ",
                           api->abi_major);
  }
  const bool complete = api->struct_size >= kFrozenApiBytes && api->name && api->open &&
                        api->close && api->list_devices && api->list_candidates &&
                        api->create_kernel && api->destroy_kernel && api->pack_weights && api->run;
  if (!complete) return InvalidArgument("its function table is incomplete");
  if (std::strchr(api->name, '/') != nullptr) return InvalidArgument("its name has a slash");
  return api;
}

bool IsComplete(const QuernDeviceApi& api) {
  return api.struct_size >= kFrozenDeviceApiBytes && api.allocate && api.deallocate &&
         api.create_stream && api.destroy_stream && api.enqueue_copy && api.create_event &&
         api.destroy_event && api.enqueue_signal && api.enqueue_wait && api.wait_for_event &&
         api.seconds_between && api.enqueue_fill &&
         (!api.record || (api.enqueue_replay && api.destroy_recording));
}

// Two declarations of one name could mean different things.
absl::Status CheckOperatorsAreNew(const Plugin& plugin, const Plugins& others) {
  for (const Operator& op : plugin.operators()) {
    for (const std::shared_ptr<const Plugin>& other : others) {
      if (std::ranges::count(other->operators(), op.name, &Operator::name) != 0)
        return InvalidArgument("plugin '", other->name(), "' already declares ", op.name);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Plugin>> Plugin::Load(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  if (IsTruncatedElf(content)) return InvalidArgument("the file is truncated");
  ABSL_ASSIGN_OR_RETURN(const QuernPluginApi* api, QueryApi(path, content));
  QuernPlugin* handle = nullptr;
  ABSL_RETURN_IF_ERROR(Health(api->name).Invoke(api->open, &handle));
  std::shared_ptr<Plugin> plugin(new Plugin(*api, handle));
  plugin->path_ = path;
  plugin->build_ = absl::StrCat(absl::Hex(Checksum(content)));
  ABSL_RETURN_IF_ERROR(plugin->FindDevices());
  for (const QuernOperatorInfo* info : std::span(api->operators, api->operator_count)) {
    ABSL_ASSIGN_OR_RETURN(Operator op, ReadPluginOperator(*info));
    if (std::ranges::count(plugin->operators_, op.name, &Operator::name) != 0)
      return InvalidArgument("it declares ", op.name, " twice");
    plugin->operators_.push_back(std::move(op));
  }
  return plugin;
}

Plugin::~Plugin() { api_.close(handle_); }

absl::Status Plugin::FindDevices() {
  const QuernDeviceSink sink = [](void* data, const QuernDeviceInfo* info) {
    const bool cpu = std::string_view(info->kind) == QUERN_DEVICE_KIND_CPU;
    static_cast<Plugin*>(data)->devices_.push_back(
        {info->kind, cpu ? "" : info->uuid,
         info->description && *info->description ? info->description : "-", info->device,
         cpu ? nullptr : info->api, static_cast<int64_t>(info->memory_bytes)});
  };
  ABSL_RETURN_IF_ERROR(
      Health(api_.name).Invoke(api_.list_devices, handle_, sink, static_cast<void*>(this)));
  if (devices_.empty()) return absl::UnavailableError("it found no device");
  for (const DeviceInfo& device : devices_) {
    if (device.api != nullptr && !IsComplete(*device.api))
      return InvalidArgument("a device's function table is incomplete");
  }
  return absl::OkStatus();
}

PluginSet LoadPlugins(const std::filesystem::path& folder) {
  PluginSet plugins;
  const auto skip = [&](const std::filesystem::path& path, std::string_view reason,
                        bool is_sound = false) {
    (is_sound ? LogInfo : LogWarning)(absl::StrCat("skipped plugin ", path.string(), ": ", reason));
    plugins.skipped.push_back({path, std::string(reason)});
  };
  std::error_code error;
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".so") paths.push_back(entry.path());
  }
  if (error) skip(folder, error.message());
  std::ranges::sort(paths);
  for (const std::filesystem::path& path : paths) {
    absl::StatusOr<std::shared_ptr<const Plugin>> plugin = Plugin::Load(path);
    if (!plugin.ok()) {
      skip(path, plugin.status().message(), absl::IsUnavailable(plugin.status()));
      continue;
    }
    const std::string_view name = (*plugin)->name();
    if (std::ranges::count(plugins.loaded, name, &Plugin::name) != 0) {
      skip(path, absl::StrCat("a plugin named '", name, "' is already loaded"));
      continue;
    }
    if (const absl::Status own = CheckOperatorsAreNew(**plugin, plugins.loaded); !own.ok()) {
      skip(path, own.message());
      continue;
    }
    const auto describe = [](std::string* out, const Plugin::DeviceInfo& device) {
      *out += device.description;
    };
    LogInfo(absl::StrCat("loaded plugin ", name, " (",
                         absl::StrJoin((*plugin)->devices(), "; ", describe), ")"));
    plugins.loaded.push_back(*std::move(plugin));
  }
  return plugins;
}

}  // namespace quern
