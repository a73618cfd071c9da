// How the registry follows its repositories under --model-control-mode poll.
#include "server/engine/system/log.h"
#include "server/models/model_registry.h"

namespace quern {

void ModelRegistry::Rescan(const Observer& observer) {
  absl::StatusOr<std::set<std::string>> names = repositories_.Names();
  // A volume that is away for a while should not take its models with it.
  if (!names.ok()) return LogWarning(absl::StrCat("polling: ", names.status().message()));
  for (const auto& [name, row] : table_.rows()) names->insert(name);
  std::vector<std::string> failed_before;
  bool has_loaded = false;
  for (const std::string& name : *names) {
    if (observer.cancelled()) return;
    if (!CheckName(name).ok() || IsStored(name)) continue;
    Change change(table_, name, Change::Kind::kQuiet);
    if (!repositories_.Has(name)) {
      Withdraw(change);
    } else if (repositories_.Stamp(name) != change.history().tried_stamp) {
      has_loaded |= LoadFromDisk(change, observer).ok();
    } else if (change.state() == ModelState::kFailed) {
      failed_before.push_back(name);
    }
  }
  if (!has_loaded) return;
  // An ensemble may have lacked only a step.
  for (const std::string& name : failed_before) {
    Change change(table_, name, Change::Kind::kQuiet);
    if (change.state() == ModelState::kFailed) LoadFromDisk(change, observer).IgnoreError();
  }
}

void ModelRegistry::Withdraw(Change& change) {
  if (change.state() == ModelState::kAbsent) return;
  if (const auto graph = FindGraph(change.name()); graph.ok()) {
    const std::shared_ptr<VariableStore> variables = (*graph)->state().store();
    if (const absl::Status synced = variables->Sync(); !synced.ok()) LogError(synced.message());
    const absl::MutexLock lock(withdrawn_mutex_);
    std::erase_if(withdrawn_, [](const auto& entry) { return entry.second.expired(); });
    withdrawn_[change.name()] = variables;
  }
  Retire(change.name(), change.Remove());
}

}  // namespace quern
