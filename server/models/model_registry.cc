#include "server/models/model_registry.h"

#include <malloc.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"
#include "server/engine/system/text.h"
#include "server/models/servable/sequences.h"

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

// Refuses, before reading them, the bytes that would exceed the limit.
void Limit(ModelSource& source, int64_t limit) {
  source.read = [read = std::move(source.read), file_bytes = source.file_bytes, limit,
                 total = std::make_shared<int64_t>(0)](
                    const ExternalRange& range) -> absl::StatusOr<std::string> {
    *total += range.length;
    // A large file is read in pieces, and is refused at the first.
    const auto listed = file_bytes.find(range.location);
    const int64_t least = std::max(*total, listed == file_bytes.end() ? 0 : listed->second);
    if (least <= limit) return read(range);
    return absl::ResourceExhaustedError(absl::StrCat("the upload has at least ", FormatBytes(least),
                                                     ", and --max-upload-size is ",
                                                     FormatBytes(limit)));
  };
}

// Null for a model of another kind.
GraphModel* AsGraph(const std::shared_ptr<Model>& model) {
  return dynamic_cast<GraphModel*>(model.get());
}

// The last step of a load, since it may drop values that the new graphs do not declare.
absl::Status HandOverState(const ModelVersions& versions) {
  const GraphModel* first = AsGraph(versions.begin()->second);
  if (first == nullptr) return absl::OkStatus();
  std::map<int64_t, VariableStore::Declarations> declared;
  for (const auto& [number, model] : versions)
    declared[number] = AsGraph(model)->state().variables();
  return first->state().store()->Serve(declared);
}

std::set<std::string> StepsOf(std::span<const std::shared_ptr<Model>> models) {
  std::set<std::string> names;
  for (const std::shared_ptr<Model>& model : models) {
    for (const auto& step : model->config().ensemble_scheduling().step())
      names.insert(step.model_name());
  }
  return names;
}

// Parsing leaves holes in the heap that the allocator would otherwise keep.
void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace

ModelRegistry::ModelRegistry(Engine& engine, const Settings& settings)
    : settings_(settings),
      host_{engine,
            [this](const Device* device) -> Scheduler& { return schedulers_.at(device); },
            std::bind_front(&ModelRegistry::Find, this),
            std::make_shared<SequenceLedger>(engine),
            settings.default_options,
            settings.max_queue_size} {
  // Each has as many lanes as it has workers.
  schedulers_.try_emplace(nullptr, INT32_MAX, Scheduler::Lanes::kStreams);
  for (const Device* device : engine.devices()) {
    const bool is_cpu = device == &engine.cpu();
    schedulers_.try_emplace(device, is_cpu ? engine.cpu().threads() : Accelerator::kStreams,
                            is_cpu ? Scheduler::Lanes::kCores : Scheduler::Lanes::kStreams);
  }
}

// A Python model may still look for others as it ends.
ModelRegistry::~ModelRegistry() {
  for (const std::shared_ptr<Model>& model : Models()) model->Stop();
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
  for (const std::string& name : names) {
    const absl::Status fit = CheckName(name);
    if (fit.ok()) Change(self->table_, name, Change::Kind::kQuiet).Expect();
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
  for (const std::shared_ptr<Model>& model : Models()) {
    if (const GraphModel* graph = AsGraph(model)) status.Update(graph->state().store()->Sync());
  }
  return status;
}

void ModelRegistry::DrainSequences(absl::Time deadline) {
  constexpr absl::Duration kPause = absl::Seconds(1);
  host_.sequences->is_closed = true;
  const auto is_busy = [&](const std::shared_ptr<Model>& model) {
    return model->sequences() != nullptr &&
           model->sequences()->HasBeenUsedSince(absl::Now() - kPause);
  };
  while (absl::Now() < deadline && std::ranges::any_of(Models(), is_busy))
    absl::SleepFor(absl::Milliseconds(20));
}

void ModelRegistry::TakeOverLater(const std::string& name) {
  // A thread that waited for the lock itself could not be stopped.
  constexpr absl::Duration kBetweenTries = absl::Milliseconds(250);
  const absl::MutexLock lock(takeover_mutex_);
  if (!taking_over_.insert(name).second) return;
  takeovers_.Post(absl::Now() + kBetweenTries, [this, name](const std::stop_token& stop) {
    TryToTakeOver(name, {.cancelled = [&] { return stop.stop_requested(); }});
  });
}

void ModelRegistry::TryToTakeOver(const std::string& name, const Observer& observer) {
  Change change(table_, name, Change::Kind::kQuiet);
  {
    const absl::MutexLock lock(takeover_mutex_);
    taking_over_.erase(name);
  }
  if (change.state() != ModelState::kFailed) return;
  if (!store_->Own().ok()) return TakeOverLater(name);
  if (IsStored(name) || InRepository(name)) return LoadFromDisk(change, observer).IgnoreError();
  // It was an upload, which the last owner has unloaded.
  change.Remove();
  ReportChange();
}

absl::StatusOr<ModelVersions> ModelRegistry::Build(const std::string& name,
                                                   const absl::StatusOr<ModelSource>& source,
                                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(source.status());
  VariableStore::Opener open;
  if (store_) open = [this, name] { return OpenState(name); };
  const absl::StatusOr<std::shared_ptr<GraphModel>> replaced = FindGraph(name);
  const std::shared_ptr<VariableStore> state =
      replaced.ok() ? (*replaced)->state().store() : std::make_shared<VariableStore>(name, open);
  const auto require = [&](const std::string& step) { return LoadStep(name, step, observer); };
  return ModelLoader{host_, settings_.graph_limits, settings_.python, state, require, observer}
      .Load(name, *source);
}

absl::Status ModelRegistry::LoadStep(const std::string& ensemble, const std::string& step,
                                     const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckName(step));
  if (Find(step).ok() || (!IsStored(step) && !InRepository(step))) return absl::OkStatus();
  {
    // Each load holds its name while it waits, so a cycle would wait for ever.
    const absl::MutexLock lock(steps_mutex_);
    std::string next = step;
    while (awaited_steps_.contains(next)) next = awaited_steps_[next];
    if (next == ensemble) return InvalidArgument("the ensembles form a cycle");
    awaited_steps_[ensemble] = step;
  }
  const absl::Cleanup stop_waiting = [&] {
    const absl::MutexLock lock(steps_mutex_);
    awaited_steps_.erase(ensemble);
  };
  Change change(table_, step, Change::Kind::kQuiet);
  if (change.state() == ModelState::kServing) return absl::OkStatus();
  const bool is_wanted_anyway = change.state() == ModelState::kAwaited;
  ABSL_RETURN_IF_ERROR(LoadFromDisk(change, observer));
  if (const absl::MutexLock lock(steps_mutex_); !is_wanted_anyway) loaded_as_steps_.insert(step);
  return absl::OkStatus();
}

absl::StatusOr<ModelVersions> ModelRegistry::BuildAndStore(const std::string& name,
                                                           ModelSource source,
                                                           const Observer& observer) {
  Limit(source, settings_.max_upload_bytes);
  if (!store_) return Build(name, source, observer);
  ABSL_ASSIGN_OR_RETURN(const ModelStore::Commit commit, store_->Record(name, source));
  ABSL_ASSIGN_OR_RETURN(ModelVersions versions, Build(name, source, observer));
  ABSL_RETURN_IF_ERROR(commit());
  return versions;
}

absl::Status ModelRegistry::Load(Change& change, Origin origin,
                                 absl::FunctionRef<absl::StatusOr<ModelVersions>()> build) {
  const absl::Time start = absl::Now();
  absl::Status status = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(ModelVersions versions, build());
    ABSL_RETURN_IF_ERROR(HandOverState(versions));
    change.Serve(std::move(versions));
    const absl::MutexLock lock(steps_mutex_);
    loaded_as_steps_.erase(change.name());
    return absl::OkStatus();
  }();
  ReturnFreedMemory();
  if (status.ok()) {
    LogInfo(absl::StrFormat("loaded model '%s' in %.2f s", change.name(),
                            absl::ToDoubleSeconds(absl::Now() - start)));
  } else {
    const std::string reason = AsUtf8(status.message());
    status = {status.code(),
              absl::StrCat("cannot load model '", change.name(), "': ", status.message())};
    LogWarning(status.message());
    origin == Origin::kDisk && !absl::IsCancelled(status) ? change.Fail(reason) : change.Abandon();
  }
  ReportChange();
  return status;
}

void ModelRegistry::OnChange(std::function<void()> listener) {
  const absl::MutexLock lock(listener_mutex_);
  listener_ = std::move(listener);
}

void ModelRegistry::ReportChange() const {
  const absl::MutexLock lock(listener_mutex_);
  if (listener_) listener_();
}

absl::Status ModelRegistry::LoadFromDisk(Change& change, const Observer& observer) {
  const std::string& name = change.name();
  return Load(change, Origin::kDisk, [&] {
    return Build(
        name,
        IsStored(name) ? store_->Read(name) : ModelSource::FromFolder(settings_.repository / name),
        observer);
  });
}

void ModelRegistry::LoadAll(const Observer& observer) {
  std::vector<std::string> awaited;
  for (const auto& [name, row] : table_.rows()) {
    if (row.state == ModelState::kAwaited) awaited.push_back(name);
  }
  for (const std::string& name : awaited) {
    if (observer.cancelled()) return;
    Change change(table_, name, Change::Kind::kQuiet);
    // A client may have loaded or unloaded it meanwhile.
    if (change.state() == ModelState::kAwaited) LoadFromDisk(change, observer).IgnoreError();
  }
  started_ = !observer.cancelled();
}

bool ModelRegistry::IsAwaited(std::string_view name) const {
  return !started_ && table_.StateOf(name) == ModelState::kAwaited;
}

void ModelRegistry::Await(std::string_view name, absl::FunctionRef<bool()> gives_up) {
  if (!started_) table_.Await(name, settings_.max_queue_size, gives_up);
}

absl::Status ModelRegistry::Upload(const std::string& name, ModelSource source,
                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckName(name));
  Change change(table_, name, Change::Kind::kAnnouncedLoad);
  return Load(change, Origin::kClient,
              [&] { return BuildAndStore(name, std::move(source), observer); });
}

absl::Status ModelRegistry::Reload(const std::string& name, std::optional<std::string> config_json,
                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckName(name));
  Change change(table_, name, Change::Kind::kAnnouncedLoad);
  const bool listed = InRepository(name), loaded = change.state() == ModelState::kServing;
  // With nothing new to load, a model that is ready is all that was asked for.
  if (!listed && loaded && !config_json) return absl::OkStatus();
  if (!listed && !IsStored(name)) {
    if (loaded)
      return InvalidArgument("model '", name, "' is not on disk, so send its files again");
    return absl::NotFoundError(absl::StrCat("no model named '", name, "' is in the repository"));
  }
  const Origin origin = config_json ? Origin::kClient : Origin::kDisk;
  return Load(change, origin, [&]() -> absl::StatusOr<ModelVersions> {
    if (IsStored(name) && (listed || config_json)) {
      ABSL_RETURN_IF_ERROR(store_->Own());
    }
    ABSL_ASSIGN_OR_RETURN(
        ModelSource source,
        listed ? ModelSource::FromFolder(settings_.repository / name) : store_->Read(name));
    if (!listed && !config_json) return Build(name, source, observer);
    if (config_json) source.config_json = std::move(config_json);
    source.was_accepted = false;
    if (!listed) return BuildAndStore(name, std::move(source), observer);
    ABSL_ASSIGN_OR_RETURN(ModelVersions versions, Build(name, source, observer));
    ABSL_RETURN_IF_ERROR(store_ ? store_->Remove(name) : absl::OkStatus());
    return versions;
  });
}

absl::Status ModelRegistry::Unload(const std::string& name) {
  ABSL_RETURN_IF_ERROR(CheckName(name));
  Change change(table_, name, Change::Kind::kQuiet);
  if (change.state() != ModelState::kServing && !IsStored(name) && !InRepository(name))
    return NotLoaded(name);
  if (store_) {
    ABSL_RETURN_IF_ERROR(store_->Remove(name));
  }
  ModelVersions versions = change.Remove();
  for (const auto& [number, model] : versions) {
    const GraphModel* graph = AsGraph(model);
    if (graph == nullptr) continue;
    if (number == versions.begin()->first) graph->state().store()->Close();
    graph->program().UnsaveWeights();
  }
  versions.clear();
  engine().ReleaseArenas();
  ReturnFreedMemory();
  LogInfo(absl::StrCat("unloaded model '", name, "'"));
  ReportChange();
  return store_ ? RemoveState(name) : absl::OkStatus();
}

absl::Status ModelRegistry::UnloadWithDependents(const std::string& name) {
  const std::set<std::string> steps = StepsOf(Models(name));
  ABSL_RETURN_IF_ERROR(Unload(name));
  for (const std::string& step : steps) {
    // Unloading would remove an upload for good.
    if (IsStored(step) || StepsOf(Models()).contains(step) || !Find(step).ok()) continue;
    if (const absl::MutexLock lock(steps_mutex_); !loaded_as_steps_.contains(step)) continue;
    ABSL_RETURN_IF_ERROR(UnloadWithDependents(step));
  }
  return absl::OkStatus();
}

std::vector<std::shared_ptr<Model>> ModelRegistry::Models(std::string_view name) const {
  std::vector<std::shared_ptr<Model>> models;
  for (const auto& [own_name, row] : table_.rows()) {
    if (!name.empty() && name != own_name) continue;
    for (const auto& [number, model] : row.versions) models.push_back(model);
  }
  return models;
}

std::map<std::string, std::string> ModelRegistry::Unavailable() const {
  std::map<std::string, std::string> reasons;
  for (const std::string& name : RepositoryNames().value_or(std::set<std::string>())) {
    if (CheckName(name).ok()) reasons[name] = "unloaded";
  }
  for (const auto& [name, row] : table_.rows()) {
    if (row.state == ModelState::kServing) {
      reasons.erase(name);
    } else if (row.is_loading() || row.state == ModelState::kFailed) {
      reasons[name] = row.is_loading() ? "" : row.failure;
    }
  }
  return reasons;
}

std::map<std::string, std::string, std::less<>> ModelRegistry::Failures() const {
  std::map<std::string, std::string, std::less<>> failures;
  for (const auto& [name, row] : table_.rows()) {
    if (row.state == ModelState::kFailed) failures[name] = row.failure;
  }
  return failures;
}

}  // namespace quern
