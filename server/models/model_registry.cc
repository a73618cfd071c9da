#include "server/models/model_registry.h"

#include <malloc.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"
#include "server/engine/system/text.h"

namespace quern {
namespace {

// Whatever could be a folder in a model repository.
absl::Status CheckName(std::string_view name) {
  constexpr size_t kMaxBytes = 255;
  const auto unfit = [](char c) { return c == '/' || absl::ascii_iscntrl(c); };
  if (!name.empty() && name.size() <= kMaxBytes && name != "." && name != ".." &&
      std::ranges::none_of(name, unfit) && AsUtf8(name) == name) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected a model name of 1 to ", kMaxBytes,
                         " bytes of UTF-8 with no slash or control character, got '",
                         absl::Utf8SafeCHexEscape(name), "'");
}

absl::Status NotLoaded(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no model named '", name, "' is loaded"));
}

// Refuses, before reading them, the bytes that would exceed the limit.
ReadRange WithinLimit(ReadRange read, int64_t limit) {
  return [read = std::move(read), limit, total = std::make_shared<int64_t>(0)](
             const ExternalRange& range) -> absl::StatusOr<std::string> {
    *total += range.length;
    if (*total <= limit) return read(range);
    return absl::ResourceExhaustedError(
        absl::StrCat("the upload has at least ", FormatBytes(*total), ", and --max-upload-size is ",
                     FormatBytes(limit)));
  };
}

// The last step of a load, since it may drop values that the new graphs do not declare.
absl::Status HandOverState(const ModelVersions& versions) {
  std::map<int64_t, VariableStore::Declarations> declared;
  for (const auto& [number, model] : versions) declared[number] = model->state().variables();
  return versions.begin()->second->state().store()->Serve(declared);
}

// Parsing leaves holes in the heap that the allocator would otherwise keep.
void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace

class ModelRegistry::NameLock {
 public:
  NameLock(ModelRegistry& registry, const std::string& name, Change change = Change::kLoad)
      : registry_(registry), name_(name) {
    const absl::MutexLock lock(registry_.mutex_, absl::Condition(this, &NameLock::IsFree));
    registry_.locked_.emplace(name_, change);
  }
  NameLock(const NameLock&) = delete;
  ~NameLock() {
    const absl::MutexLock lock(registry_.mutex_);
    registry_.locked_.erase(name_);
  }

 private:
  bool IsFree() const ABSL_SHARED_LOCKS_REQUIRED(registry_.mutex_) {
    return !registry_.locked_.contains(name_);
  }

  ModelRegistry& registry_;
  const std::string& name_;
};

ModelRegistry::ModelRegistry(Engine& engine, const Settings& settings)
    : settings_(settings),
      host_{engine, [this](const Device& device) -> Scheduler& { return schedulers_.at(&device); },
            settings.default_options, settings.max_queue_size} {
  for (const Device* device : engine.devices())
    schedulers_.try_emplace(device, device->side() == Side::kHost ? 1 : Accelerator::kStreams);
}

absl::StatusOr<std::unique_ptr<ModelRegistry>> ModelRegistry::Open(Engine& engine,
                                                                   const Settings& settings) {
  std::unique_ptr<ModelRegistry> self(new ModelRegistry(engine, settings));
  ABSL_ASSIGN_OR_RETURN(std::set<std::string> names, self->RepositoryNames(),
                        _.SetPrepend() << "--model-repository: ");
  if (!engine.data_folder().empty()) {
    ABSL_ASSIGN_OR_RETURN(self->store_, ModelStore::Open(engine.data_folder()),
                          _.SetPrepend() << "--data-dir: ");
    if (const absl::Status owned = self->store_->Own(); !owned.ok()) LogInfo(owned.message());
    ABSL_ASSIGN_OR_RETURN(std::set<std::string> stored, self->store_->Names());
    names.merge(stored);
  }
  const absl::MutexLock lock(self->mutex_);
  for (const std::string& name : names) {
    const absl::Status fit = CheckName(name);
    if (fit.ok()) self->awaited_.insert(name);
    if (!fit.ok()) LogWarning(absl::StrCat("skipping a model: ", fit.message()));
  }
  return self;
}

absl::StatusOr<std::set<std::string>> ModelRegistry::RepositoryNames() const {
  if (settings_.repository.empty()) return std::set<std::string>();
  ABSL_ASSIGN_OR_RETURN(std::set<std::string> names,
                        ListFolder(settings_.repository, std::filesystem::file_type::directory));
  std::erase_if(names, IsClutter);
  return names;
}

bool ModelRegistry::InRepository(const std::string& name) const {
  std::error_code absent;
  return !settings_.repository.empty() && !IsClutter(name) &&
         std::filesystem::is_directory(settings_.repository / name, absent);
}

bool ModelRegistry::IsLoading(std::string_view name) const {
  const auto locked = locked_.find(name);
  return awaited_.contains(name) || (locked != locked_.end() && locked->second == Change::kLoad);
}

std::filesystem::path ModelRegistry::StateFile(std::string_view name) const {
  // CheckName has made sure that the name is one folder.
  return engine().data_folder() / "state" / name / "variables";
}

absl::StatusOr<std::shared_ptr<StateLog>> ModelRegistry::OpenState(const std::string& name) {
  if (const absl::Status owned = store_->Own(); !owned.ok()) {
    TakeOverLater(name);
    return absl::Status(owned.code(), absl::StrCat("it has variables, but ", owned.message()));
  }
  return StateLog::Open(StateFile(name), state_syncer_);
}

absl::Status ModelRegistry::RemoveState(const std::string& name) const {
  std::error_code absent;
  // If another daemon owns the folder, the state is that daemon's.
  if (!std::filesystem::exists(StateFile(name), absent) || !store_->Own().ok())
    return absl::OkStatus();
  return StateLog::Remove(StateFile(name));
}

absl::Status ModelRegistry::SaveStates() const {
  absl::Status status;
  for (const std::shared_ptr<Model>& model : Models())
    status.Update(model->state().store()->Sync());
  return status;
}

void ModelRegistry::TakeOverLater(const std::string& name) {
  // A thread that waited for the lock itself could not be stopped.
  constexpr absl::Duration kBetweenTries = absl::Milliseconds(250);
  const absl::MutexLock lock(mutex_);
  if (!taking_over_.insert(name).second) return;
  takeovers_.Post(absl::Now() + kBetweenTries, [this, name](const std::stop_token& stop) {
    TryToTakeOver(name, {.cancelled = [&] { return stop.stop_requested(); }});
  });
}

void ModelRegistry::TryToTakeOver(const std::string& name, const Observer& observer) {
  const NameLock turn(*this, name, Change::kTakeOver);
  {
    const absl::MutexLock lock(mutex_);
    taking_over_.erase(name);
    if (!failures_.contains(name)) return;
  }
  if (!store_->Own().ok()) return TakeOverLater(name);
  if (IsStored(name) || InRepository(name)) return LoadFromDisk(name, observer);
  // It was an upload, which the last owner has unloaded.
  {
    const absl::MutexLock lock(mutex_);
    failures_.erase(name);
  }
  ReportChange();
}

absl::StatusOr<ModelVersions> ModelRegistry::Build(const std::string& name,
                                                   const absl::StatusOr<ModelSource>& source,
                                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(source.status());
  VariableStore::Opener open;
  if (store_) open = [this, name] { return OpenState(name); };
  const absl::StatusOr<std::shared_ptr<Model>> replaced = Find(name);
  const std::shared_ptr<VariableStore> state =
      replaced.ok() ? (*replaced)->state().store() : std::make_shared<VariableStore>(name, open);
  return LoadVersions(host_, settings_.graph_limits, name, *source, state, observer);
}

absl::StatusOr<ModelVersions> ModelRegistry::BuildAndStore(const std::string& name,
                                                           ModelSource source,
                                                           const Observer& observer) {
  source.read = WithinLimit(std::move(source.read), settings_.max_upload_bytes);
  if (!store_) return Build(name, source, observer);
  ABSL_ASSIGN_OR_RETURN(const ModelStore::Commit commit, store_->Record(name, source));
  ABSL_ASSIGN_OR_RETURN(ModelVersions versions, Build(name, source, observer));
  ABSL_RETURN_IF_ERROR(commit());
  return versions;
}

absl::Status ModelRegistry::Load(const std::string& name, Origin origin,
                                 absl::FunctionRef<absl::StatusOr<ModelVersions>()> build) {
  const absl::Time start = absl::Now();
  absl::StatusOr<ModelVersions> versions = build();
  if (versions.ok()) {
    if (const absl::Status handed = HandOverState(*versions); !handed.ok()) versions = handed;
  }
  if (versions.ok()) {
    const absl::MutexLock lock(mutex_);
    models_[name].swap(*versions);
    awaited_.erase(name);
    failures_.erase(name);
  }
  // Those are now the replaced ones, which must not be freed under the lock.
  if (versions.ok()) versions->clear();
  ReturnFreedMemory();
  if (versions.ok()) {
    LogInfo(absl::StrFormat("loaded model '%s' in %.2f s", name,
                            absl::ToDoubleSeconds(absl::Now() - start)));
    ReportChange();
    return absl::OkStatus();
  }
  const std::string message =
      absl::StrCat("cannot load model '", name, "': ", versions.status().message());
  LogWarning(message);
  if (origin == Origin::kDisk && !absl::IsCancelled(versions.status())) {
    const absl::MutexLock lock(mutex_);
    if (!models_.contains(name)) failures_[name] = AsUtf8(versions.status().message());
  }
  ReportChange();
  return {versions.status().code(), message};
}

void ModelRegistry::OnChange(std::function<void()> listener) {
  const absl::MutexLock lock(listener_mutex_);
  listener_ = std::move(listener);
}

void ModelRegistry::ReportChange() const {
  const absl::MutexLock lock(listener_mutex_);
  if (listener_) listener_();
}

void ModelRegistry::LoadFromDisk(const std::string& name, const Observer& observer) {
  Load(name, Origin::kDisk, [&] {
    return Build(
        name,
        IsStored(name) ? store_->Read(name) : ModelSource::FromFolder(settings_.repository / name),
        observer);
  }).IgnoreError();
}

void ModelRegistry::LoadIfAwaited(const std::string& name, const Observer& observer) {
  const NameLock turn(*this, name);
  // A client may have loaded or unloaded it meanwhile.
  if (IsAwaited(name)) LoadFromDisk(name, observer);
}

void ModelRegistry::LoadAll(const Observer& observer) {
  const auto next = [this] {
    const absl::MutexLock lock(mutex_);
    return awaited_.empty() ? "" : *awaited_.begin();
  };
  for (std::string name; !(name = next()).empty();) {
    if (observer.cancelled()) return;
    LoadIfAwaited(name, observer);
    // Once the name is unlocked, or those who waited would hear that it is still loading.
    const absl::MutexLock lock(mutex_);
    awaited_.erase(name);
  }
  started_ = true;
}

bool ModelRegistry::IsAwaited(std::string_view name) const {
  if (started_) return false;
  const absl::ReaderMutexLock lock(mutex_);
  return awaited_.contains(name);
}

void ModelRegistry::Await(std::string_view name, absl::FunctionRef<bool()> gives_up) {
  constexpr absl::Duration kBetweenChecks = absl::Milliseconds(100);
  if (started_) return;
  const auto settled = [&]()
                           ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !awaited_.contains(name); };
  const absl::MutexLock lock(mutex_);
  if (awaiting_calls_ >= settings_.max_queue_size) return;
  ++awaiting_calls_;
  while (!mutex_.AwaitWithTimeout(absl::Condition(&settled), kBetweenChecks)) {
    if (gives_up()) break;
  }
  --awaiting_calls_;
}

absl::Status ModelRegistry::Upload(const std::string& name, ModelSource source,
                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckName(name));
  const NameLock turn(*this, name);
  return Load(name, Origin::kClient,
              [&] { return BuildAndStore(name, std::move(source), observer); });
}

absl::Status ModelRegistry::Reload(const std::string& name, std::optional<std::string> config_json,
                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckName(name));
  const NameLock turn(*this, name);
  const bool listed = InRepository(name), loaded = !Models(name).empty();
  // With nothing new to load, a model that is ready is all that was asked for.
  if (!listed && loaded && !config_json) return absl::OkStatus();
  if (!listed && !IsStored(name)) {
    if (loaded)
      return InvalidArgument("model '", name, "' is not on disk, so send its files again");
    return absl::NotFoundError(absl::StrCat("no model named '", name, "' is in the repository"));
  }
  const Origin origin = config_json ? Origin::kClient : Origin::kDisk;
  return Load(name, origin, [&]() -> absl::StatusOr<ModelVersions> {
    if (IsStored(name) && (listed || config_json)) {
      ABSL_RETURN_IF_ERROR(store_->Own());
    }
    ABSL_ASSIGN_OR_RETURN(
        ModelSource source,
        listed ? ModelSource::FromFolder(settings_.repository / name) : store_->Read(name));
    if (!listed && !config_json) return Build(name, source, observer);
    if (config_json) source.config_json = std::move(config_json);
    if (!listed) return BuildAndStore(name, std::move(source), observer);
    ABSL_ASSIGN_OR_RETURN(ModelVersions versions, Build(name, source, observer));
    ABSL_RETURN_IF_ERROR(store_ ? store_->Remove(name) : absl::OkStatus());
    return versions;
  });
}

absl::Status ModelRegistry::Unload(const std::string& name) {
  ABSL_RETURN_IF_ERROR(CheckName(name));
  const NameLock turn(*this, name, Change::kUnload);
  if (Models(name).empty() && !IsStored(name) && !InRepository(name)) return NotLoaded(name);
  if (store_) {
    ABSL_RETURN_IF_ERROR(store_->Remove(name));
  }
  ModelVersions versions;
  {
    const absl::MutexLock lock(mutex_);
    versions.swap(models_[name]);
    models_.erase(name);
    awaited_.erase(name);
    failures_.erase(name);
  }
  if (!versions.empty()) versions.begin()->second->state().store()->Close();
  for (const auto& [number, model] : versions) model->program().UnsaveWeights();
  versions.clear();
  engine().ReleaseArenas();
  ReturnFreedMemory();
  LogInfo(absl::StrCat("unloaded model '", name, "'"));
  ReportChange();
  return store_ ? RemoveState(name) : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Model>> ModelRegistry::Find(std::string_view name,
                                                           std::string_view version) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) {
    if (IsLoading(name))
      return absl::UnavailableError(absl::StrCat("model '", name, "' is still loading"));
    const auto failure = failures_.find(name);
    if (failure == failures_.end()) return NotLoaded(name);
    return absl::UnavailableError(
        absl::StrCat("model '", name, "' failed to load: ", failure->second));
  }
  if (version.empty()) return found->second.rbegin()->second;
  std::vector<std::string> loaded;
  for (const auto& [number, model] : found->second) {
    if (loaded.emplace_back(absl::StrCat(number)) == version) return model;
  }
  return absl::NotFoundError(absl::StrCat("model '", name, "' has version ",
                                          absl::StrJoin(loaded, ", "), " loaded, not '", version,
                                          "'"));
}

std::vector<std::shared_ptr<Model>> ModelRegistry::Models(std::string_view name) const {
  const absl::ReaderMutexLock lock(mutex_);
  std::vector<std::shared_ptr<Model>> models;
  for (const auto& [own_name, versions] : models_) {
    if (!name.empty() && name != own_name) continue;
    for (const auto& [number, model] : versions) models.push_back(model);
  }
  return models;
}

std::map<std::string, std::string> ModelRegistry::Unavailable() const {
  std::map<std::string, std::string> reasons;
  for (const std::string& name : RepositoryNames().value_or(std::set<std::string>())) {
    if (CheckName(name).ok()) reasons[name] = "unloaded";
  }
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [name, reason] : failures_) reasons[name] = reason;
  for (const std::string& name : awaited_) reasons[name] = "";
  for (const auto& [name, change] : locked_) {
    if (change == Change::kLoad) reasons[name] = "";
  }
  for (const auto& [name, versions] : models_) reasons.erase(name);
  return reasons;
}

std::map<std::string, std::string, std::less<>> ModelRegistry::Failures() const {
  const absl::ReaderMutexLock lock(mutex_);
  return failures_;
}

}  // namespace quern
