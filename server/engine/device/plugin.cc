#include "server/engine/device/plugin.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "graph/ir/errors.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"
#include "xxhash.h"

namespace quern {
namespace {

// The sizes in ABI 1.0, which later minors only exceed.
constexpr size_t kFrozenApiBytes = offsetof(QuernPluginApi, run) + sizeof(void*);
constexpr size_t kFrozenCandidateBytes =
    offsetof(QuernCandidate, overwritable_inputs) + sizeof(uint64_t);

// Calls into a plugin, passing the error buffer last.
template <typename Function, typename... Arguments>
absl::Status Invoke(Function function, Arguments... arguments) {
  QuernError error;
  error.struct_size = sizeof(error);
  error.device_lost = 0;
  error.message[0] = 0;
  const QuernStatus status = function(arguments..., &error);
  if (status == QUERN_OK) return absl::OkStatus();
  return {static_cast<absl::StatusCode>(status),
          std::string_view(error.message, strnlen(error.message, sizeof(error.message)))};
}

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

absl::StatusOr<const QuernPluginApi*> QueryApi(const std::filesystem::path& path) {
  // Never closed, because static destructors in unloaded code crash at exit. Links are resolved so
  // that it finds the libraries beside it.
  void* library = dlopen(std::filesystem::canonical(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return InvalidArgument(dlerror());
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

Candidate FromAbi(const Plugin& plugin, const QuernCandidate& listed) {
  Candidate candidate{.plugin = &plugin,
                      .id = absl::StrCat(plugin.name(), "/", listed.name),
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
  return candidate;
}

}  // namespace

absl::Status Kernel::Pack(const QuernCall& call) const {
  return Invoke(api_->pack_weights, kernel_.get(), &call);
}

absl::Status Kernel::Run(const QuernCall& call) const {
  return Invoke(api_->run, kernel_.get(), &call);
}

absl::StatusOr<std::unique_ptr<Plugin>> Plugin::Load(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string content, ReadFile(path));
  if (IsTruncatedElf(content)) return InvalidArgument("the file is truncated");
  ABSL_ASSIGN_OR_RETURN(const QuernPluginApi* api, QueryApi(path));
  QuernPlugin* handle = nullptr;
  ABSL_RETURN_IF_ERROR(Invoke(api->open, &handle));
  std::unique_ptr<Plugin> plugin(new Plugin(*api, handle));
  plugin->path_ = path;
  plugin->build_ = absl::StrCat(absl::Hex(XXH3_64bits(content.data(), content.size())));
  ABSL_RETURN_IF_ERROR(plugin->FindCpu());
  return plugin;
}

Plugin::~Plugin() { api_.close(handle_); }

absl::Status Plugin::FindCpu() {
  const QuernDeviceSink sink = [](void* data, const QuernDeviceInfo* info) {
    if (std::string_view(info->kind) != QUERN_DEVICE_KIND_CPU) return;
    auto& plugin = *static_cast<Plugin*>(data);
    plugin.device_ = info->device;
    plugin.description_ = info->description && *info->description ? info->description : "-";
  };
  ABSL_RETURN_IF_ERROR(Invoke(api_.list_devices, handle_, sink, static_cast<void*>(this)));
  if (description_.empty()) return absl::UnavailableError("it does not serve the CPU");
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Candidate>> Plugin::ListCandidates(const QuernProblem& problem) const {
  struct Listing {
    const Plugin& plugin;
    std::vector<Candidate> candidates;
  } listing{*this};
  const QuernCandidateSink sink = [](void* data, const QuernCandidate* listed) {
    auto& [plugin, candidates] = *static_cast<Listing*>(data);
    if (listed->struct_size >= kFrozenCandidateBytes)
      candidates.push_back(FromAbi(plugin, *listed));
  };
  ABSL_RETURN_IF_ERROR(
      Invoke(api_.list_candidates, handle_, device_, &problem, sink, static_cast<void*>(&listing)));
  return std::move(listing.candidates);
}

absl::StatusOr<Kernel> Plugin::CreateKernel(const QuernProblem& problem,
                                            const Candidate& candidate) const {
  QuernKernel* kernel = nullptr;
  const std::string name(candidate.name());
  ABSL_RETURN_IF_ERROR(
      Invoke(api_.create_kernel, handle_, device_, &problem, name.c_str(), &kernel));
  return Kernel(api_, kernel);
}

PluginSet LoadPlugins(const std::filesystem::path& folder) {
  PluginSet plugins;
  const auto skip = [&](const std::filesystem::path& path, std::string_view reason) {
    LogWarning(absl::StrCat("skipped plugin ", path.string(), ": ", reason));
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
    absl::StatusOr<std::unique_ptr<Plugin>> plugin = Plugin::Load(path);
    if (!plugin.ok()) {
      skip(path, plugin.status().message());
      continue;
    }
    const std::string_view name = (*plugin)->name();
    if (std::ranges::count(plugins.loaded, name, &Plugin::name) != 0) {
      skip(path, absl::StrCat("a plugin named '", name, "' is already loaded"));
      continue;
    }
    LogInfo(absl::StrCat("loaded plugin ", name, " (", (*plugin)->description(), ")"));
    plugins.loaded.push_back(*std::move(plugin));
  }
  return plugins;
}

}  // namespace quern
