// How the registry finds a model's variables, keeps them in the data folder, and takes that folder
// over from another daemon.
#include "absl/time/clock.h"
#include "server/models/model_registry.h"

namespace quern {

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
  if (IsStored(name) || repositories_.Has(name))
    return LoadFromDisk(change, observer).IgnoreError();
  // It was an upload, which the last owner has unloaded.
  change.Remove();
  ReportChange();
}

std::shared_ptr<VariableStore> ModelRegistry::VariablesOf(const std::string& name) {
  if (const auto replaced = FindGraph(name); replaced.ok()) return (*replaced)->state().store();
  if (const absl::MutexLock lock(withdrawn_mutex_); withdrawn_.contains(name)) {
    if (std::shared_ptr<VariableStore> in_use = withdrawn_[name].lock()) return in_use;
    withdrawn_.erase(name);
  }
  VariableStore::Opener open;
  if (store_) open = [this, name] { return OpenState(name); };
  return std::make_shared<VariableStore>(name, open);
}

}  // namespace quern
