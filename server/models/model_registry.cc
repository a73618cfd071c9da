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

absl::Status ModelRegistry::CheckName(std::string_view name) {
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
  ABSL_ASSIGN_OR_RETURN(std::set<std::string> names, self->repositories_.Names(),
                        _.SetPrepend() << "--model-repository: ");
  if (const ModelControl& control = settings.control; !control.loads_all_at_start()) {
    names = {control.first_models.begin(), control.first_models.end()};
    for (const std::string& name : names) {
      ABSL_RETURN_IF_ERROR(CheckName(name)).SetPrepend() << "--load-model: ";
    }
  }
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

absl::StatusOr<ModelVersions> ModelRegistry::Build(const std::string& name,
                                                   const absl::StatusOr<ModelSource>& source,
                                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(source.status());
  const std::shared_ptr<VariableStore> state = VariablesOf(name);
  const auto require = [&](const std::string& step) { return LoadStep(name, step, observer); };
  return ModelLoader{host_, settings_.graph_limits, settings_.python, state, require, observer}
      .Load(name, *source);
}

absl::Status ModelRegistry::LoadStep(const std::string& ensemble, const std::string& step,
                                     const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckName(step));
  if (Find(step).ok() || (!IsStored(step) && !repositories_.Has(step))) return absl::OkStatus();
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
  ModelTable::History history = change.history();
  // Before the files are read, so that a change during the load is seen afterwards.
  const std::string stamp = origin == Origin::kDisk ? repositories_.Stamp(change.name()) : "";
  if (origin == Origin::kDisk) history.tried_stamp = stamp;
  change.Record(history);
  absl::Status status = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(ModelVersions versions, build());
    ABSL_RETURN_IF_ERROR(HandOverState(versions));
    change.Record({history.tried_stamp, stamp, absl::Now() - start});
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
    return Build(name, IsStored(name) ? store_->Read(name) : repositories_.Read(name), observer);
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

void ModelRegistry::Retire(const std::string& name, ModelVersions versions) {
  for (const auto& [number, model] : versions) {
    if (const GraphModel* graph = AsGraph(model)) graph->program().UnsaveWeights();
  }
  versions.clear();
  engine().ReleaseArenas();
  ReturnFreedMemory();
  LogInfo(absl::StrCat("unloaded model '", name, "'"));
  ReportChange();
}

absl::Status ModelRegistry::CheckClientsChange(const std::string& name) const {
  if (settings_.control.admits_clients()) return CheckName(name);
  return absl::UnavailableError(
      absl::StrCat("--model-control-mode is ",
                   settings_.control.mode == ModelControl::Mode::kPoll ? "poll" : "none",
                   ", so clients cannot load or unload models"));
}

bool ModelRegistry::IsAwaited(std::string_view name) const {
  return !started_ && table_.StateOf(name) == ModelState::kAwaited;
}

void ModelRegistry::Await(std::string_view name, absl::FunctionRef<bool()> gives_up) {
  if (!started_) table_.Await(name, settings_.max_queue_size, gives_up);
}

absl::Status ModelRegistry::Upload(const std::string& name, ModelSource source,
                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckClientsChange(name));
  Change change(table_, name, Change::Kind::kAnnouncedLoad);
  return Load(change, Origin::kClient,
              [&] { return BuildAndStore(name, std::move(source), observer); });
}

absl::Status ModelRegistry::Reload(const std::string& name, std::optional<std::string> config_json,
                                   const Observer& observer) {
  ABSL_RETURN_IF_ERROR(CheckClientsChange(name));
  Change change(table_, name, Change::Kind::kAnnouncedLoad);
  const bool listed = repositories_.Has(name), loaded = change.state() == ModelState::kServing;
  // With nothing new to load, a model that is ready is all that was asked for.
  if (!listed && loaded && !config_json) return absl::OkStatus();
  if (!listed && !IsStored(name)) {
    if (loaded)
      return InvalidArgument("model '", name, "' is not on disk, so send its files again");
    return NotInRepository(name);
  }
  // Under Triton's explicit mode, clients ask for a load whenever they need a model.
  if (settings_.control.mode == ModelControl::Mode::kExplicit && loaded && !config_json &&
      !IsStored(name) && change.history().served_stamp == repositories_.Stamp(name)) {
    const absl::MutexLock lock(steps_mutex_);
    loaded_as_steps_.erase(name);
    return absl::OkStatus();
  }
  const Origin origin = config_json ? Origin::kClient : Origin::kDisk;
  return Load(change, origin, [&]() -> absl::StatusOr<ModelVersions> {
    if (IsStored(name) && (listed || config_json)) {
      ABSL_RETURN_IF_ERROR(store_->Own());
    }
    ABSL_ASSIGN_OR_RETURN(ModelSource source,
                          listed ? repositories_.Read(name) : store_->Read(name));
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
  ABSL_RETURN_IF_ERROR(CheckClientsChange(name));
  Change change(table_, name, Change::Kind::kQuiet);
  if (change.state() == ModelState::kAbsent && !IsStored(name) && !repositories_.Has(name))
    return NotLoaded(name);
  if (store_) {
    ABSL_RETURN_IF_ERROR(store_->Remove(name));
  }
  ModelVersions versions = change.Remove();
  if (const GraphModel* graph = versions.empty() ? nullptr : AsGraph(versions.begin()->second))
    graph->state().store()->Close();
  Retire(name, std::move(versions));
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
  for (const std::string& name : repositories_.Names().value_or(std::set<std::string>())) {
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
