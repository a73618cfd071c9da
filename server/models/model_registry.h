#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/models/model_control.h"
#include "server/models/model_table.h"
#include "server/models/storage/model_store.h"
#include "server/models/storage/repositories.h"

namespace quern {

// The models by name: those of the repository, and uploads, which take their place. Thread-safe.
// A load returns once the model is ready. One of the same name serves until then, and stays on
// failure.
class ModelRegistry {
 public:
  struct Settings {
    std::vector<std::filesystem::path> repositories;
    ModelControl control;
    Options default_options;
    GraphLimits graph_limits;
    int64_t max_upload_bytes = int64_t{64} << 30;
    size_t max_queue_size = 1024;
    PythonModel::Runtime python;
  };
  // Fails if it cannot read the repository, or write to the engine's data folder. While another
  // daemon owns that folder, uploads and models with variables are refused. Those on disk then load
  // by themselves when the owner has gone.
  static absl::StatusOr<std::unique_ptr<ModelRegistry>> Open(Engine& engine,
                                                             const Settings& settings);
  ~ModelRegistry();

  // Loads what Open found. A model that fails is logged, and listed with the reason.
  void LoadAll(const Observer& observer);
  // Loads what is new or has changed in the repositories, and ends what has gone from them.
  void Rescan(const Observer& observer);
  // Whether LoadAll has ended, and the engine can run them.
  bool ready() const { return started_ && engine().ready(); }

  // Whether LoadAll has yet to load it.
  bool IsAwaited(std::string_view name) const;
  // Returns when it no longer is, or on `gives_up`. Only as many calls wait as a queue would hold.
  void Await(std::string_view name, absl::FunctionRef<bool()> gives_up);

  // With a data folder, it is on disk when this returns.
  absl::Status Upload(const std::string& name, ModelSource source, const Observer& observer);
  // From the repository, which ends any upload of that name, or else from what was uploaded.
  absl::Status Reload(const std::string& name, std::optional<std::string> config_json,
                      const Observer& observer);
  // Requests that have started still finish. Its upload and its saved state go too.
  absl::Status Unload(const std::string& name);
  // For an ensemble, also those of its steps that were loaded only for ensembles, and that no other
  // has.
  absl::Status UnloadWithDependents(const std::string& name);

  // For a clean stop. It refuses new sequences, and returns once the live ones have ended or
  // paused.
  void DrainSequences(absl::Time deadline);
  bool is_draining() const { return host_.sequences->is_closed; }

  // For a clean stop. State is written as it changes, and this waits until it is on the disk.
  absl::Status SaveStates() const;

  // The handle keeps the model alive. An empty version means the highest.
  absl::StatusOr<std::shared_ptr<Model>> Find(std::string_view name,
                                              std::string_view version = "") const {
    return table_.Find(name, version);
  }
  absl::StatusOr<std::shared_ptr<GraphModel>> FindGraph(std::string_view name,
                                                        std::string_view version = "") const {
    return GraphModel::From(Find(name, version));
  }
  // In order of name and version. An empty name asks for all.
  std::vector<std::shared_ptr<Model>> Models(std::string_view name = "") const;
  absl::Duration LoadTime(std::string_view name) const { return table_.HistoryOf(name).load_time; }
  // Those that are known but not loaded, each with the reason, which is empty while it loads.
  std::map<std::string, std::string> Unavailable() const;
  // The models on disk whose last load failed and of which no version serves, each with the reason.
  // One stays listed while it loads again, and goes when it has loaded or is unloaded.
  std::map<std::string, std::string, std::less<>> Failures() const;
  // The listener is called after each load or unload, whatever its outcome, before that returns.
  // Replacing it waits for such a call.
  void OnChange(std::function<void()> listener);

  Options WithDefaults(Options options) const { return host_.WithDefaults(std::move(options)); }
  const GraphLimits& graph_limits() const { return settings_.graph_limits; }
  Engine& engine() const { return host_.engine; }

 private:
  using Change = ModelTable::Change;
  // Only a model that fails as it lies on disk counts as a failure of the daemon's.
  enum class Origin { kDisk, kClient };

  ModelRegistry(Engine& engine, const Settings& settings);
  // It admits whatever could be a folder in a model repository.
  static absl::Status CheckName(std::string_view name);
  // Publishes what `build` gives, and logs the outcome.
  absl::Status Load(Change& change, Origin origin,
                    absl::FunctionRef<absl::StatusOr<ModelVersions>()> build);
  void ReportChange() const;
  absl::Status LoadFromDisk(Change& change, const Observer& observer);
  absl::Status LoadStep(const std::string& ensemble, const std::string& step,
                        const Observer& observer);
  absl::StatusOr<ModelVersions> Build(const std::string& name,
                                      const absl::StatusOr<ModelSource>& source,
                                      const Observer& observer);
  absl::StatusOr<ModelVersions> BuildAndStore(const std::string& name, ModelSource source,
                                              const Observer& observer);
  // Whether a client may load or unload a model of this name.
  absl::Status CheckClientsChange(const std::string& name) const;
  // Frees what the versions held, as far as running requests allow.
  void Retire(const std::string& name, ModelVersions versions);
  // Unlike an unload, it keeps the variables, since a folder may go just to be replaced.
  void Withdraw(Change& change);
  std::shared_ptr<VariableStore> VariablesOf(const std::string& name);
  bool IsStored(const std::string& name) const { return store_ && store_->Has(name); }

  // These are only for a daemon with a data folder.
  std::filesystem::path StateFile(std::string_view name) const;
  absl::StatusOr<std::shared_ptr<StateLog>> OpenState(const std::string& name);
  absl::Status RemoveState(const std::string& name) const;
  // Loads a model that has failed for want of the folder, once the other daemon has gone.
  void TakeOverLater(const std::string& name);
  void TryToTakeOver(const std::string& name, const Observer& observer);

  const Settings settings_;
  const Repositories repositories_{settings_.repositories};
  // That of the Python models is for no device.
  std::map<const Device*, Scheduler> schedulers_;
  const Model::Host host_;
  std::optional<ModelStore> store_;
  // Before the models, whose state logs use it.
  JobQueue state_syncer_;
  std::atomic<bool> started_ = false;

  mutable absl::Mutex listener_mutex_;
  std::function<void()> listener_ ABSL_GUARDED_BY(listener_mutex_);

  ModelTable table_;
  absl::Mutex steps_mutex_;
  // From each ensemble that is loading to the step that it waits for.
  std::map<std::string, std::string> awaited_steps_ ABSL_GUARDED_BY(steps_mutex_);
  // Those that nobody has loaded by name.
  std::set<std::string> loaded_as_steps_ ABSL_GUARDED_BY(steps_mutex_);
  absl::Mutex withdrawn_mutex_;
  // A withdrawn model's last requests may still be changing these when it returns.
  std::map<std::string, std::weak_ptr<VariableStore>> withdrawn_ ABSL_GUARDED_BY(withdrawn_mutex_);
  absl::Mutex takeover_mutex_;
  // The models for which `takeovers_` has a job.
  std::set<std::string> taking_over_ ABSL_GUARDED_BY(takeover_mutex_);
  // Last, so that it stops first.
  JobQueue takeovers_;
};

}  // namespace quern
