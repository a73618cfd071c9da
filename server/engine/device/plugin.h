#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "server/engine/device/candidate.h"

namespace quern {

// Immutable. Must not outlive its plugin.
class Kernel {
 public:
  Kernel(const QuernPluginApi& api, QuernKernel* kernel)
      : api_(&api), kernel_(kernel, api.destroy_kernel) {}

  absl::Status Pack(const QuernCall& call) const;
  absl::Status Run(const QuernCall& call) const;

 private:
  const QuernPluginApi* api_;
  std::shared_ptr<QuernKernel> kernel_;
};

// An opened shared object that serves the CPU. Thread-safe.
class Plugin {
 public:
  // Fails with UNAVAILABLE if the plugin is sound but has nothing to run on here.
  static absl::StatusOr<std::unique_ptr<Plugin>> Load(const std::filesystem::path& path);
  ~Plugin();
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;

  std::string_view name() const { return api_.name; }
  const std::filesystem::path& path() const { return path_; }
  const std::string& description() const { return description_; }
  // A hash of the file.
  const std::string& build() const { return build_; }

  absl::StatusOr<std::vector<Candidate>> ListCandidates(const QuernProblem& problem) const;
  absl::StatusOr<Kernel> CreateKernel(const QuernProblem& problem,
                                      const Candidate& candidate) const;

 private:
  Plugin(const QuernPluginApi& api, QuernPlugin* handle) : api_(api), handle_(handle) {}
  absl::Status FindCpu();

  const QuernPluginApi& api_;
  QuernPlugin* const handle_;
  QuernDevice* device_ = nullptr;
  std::filesystem::path path_;
  std::string description_;
  std::string build_;
};

struct PluginSet {
  struct Skipped {
    std::filesystem::path path;
    std::string reason;
  };
  std::vector<std::unique_ptr<Plugin>> loaded;
  std::vector<Skipped> skipped;
};

// Tries each .so file in order of name, and logs what became of it. Call it before starting
// threads: some drivers deadlock with the loader.
PluginSet LoadPlugins(const std::filesystem::path& folder);

}  // namespace quern
