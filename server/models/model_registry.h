#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/onnx/external_data.h"
#include "server/models/model.h"

namespace quern {

// The loaded models by name. Thread-safe.
class ModelRegistry {
 public:
  // A model's own options override the defaults.
  ModelRegistry(Engine& engine, Options default_options)
      : engine_(engine), default_options_(std::move(default_options)) {}

  struct Upload {
    std::string name;
    int64_t version = 1;
    std::string_view file_name;
    std::string_view content;
    ModelSettings settings;
    ExternalData external;
  };
  // Returns once the model is ready. One of the same name serves until then, and stays on failure.
  absl::Status Load(Upload upload, const Observer& observer);
  // Requests that have started still finish. Its saved state goes too.
  absl::Status Unload(std::string_view name);

  // For a clean stop. A model of the same name gets the state back when it is next loaded.
  absl::Status SaveStates() const;

  // The handle keeps the model alive. An empty version matches any.
  absl::StatusOr<std::shared_ptr<Model>> Find(std::string_view name,
                                              std::string_view version = "") const;
  // In order of name.
  std::vector<std::shared_ptr<Model>> Models() const;
  // Of the models that are being loaded for the first time.
  std::set<std::string> LoadingNames() const;

  Options WithDefaults(Options options) const;
  Engine& engine() const { return engine_; }

 private:
  absl::StatusOr<std::shared_ptr<Model>> Build(Upload upload, const Observer& observer);
  absl::StatusOr<std::shared_ptr<VariableStore>> StateFor(const std::string& name) const;
  // Empty without a data folder.
  std::filesystem::path StateFile(std::string_view name) const;

  Engine& engine_;
  const Options default_options_;
  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Model>, std::less<>> models_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> loading_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
