#include "server/models/model_table.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"

namespace quern {

absl::Status NotLoaded(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no model named '", name, "' is loaded"));
}

ModelTable::Change::Change(ModelTable& table, std::string name, Kind kind)
    : table_(table), name_(std::move(name)) {
  const auto is_free = [&]() ABSL_SHARED_LOCKS_REQUIRED(table_.mutex_) {
    return !table_.RowOf(name_).is_changing;
  };
  const absl::MutexLock lock(table_.mutex_, absl::Condition(&is_free));
  Row& row = table_.rows_[name_];
  row.is_changing = true;
  row.has_announced_load = kind == Kind::kAnnouncedLoad;
}

ModelTable::Change::~Change() {
  const absl::MutexLock lock(table_.mutex_);
  Row& row = table_.rows_.at(name_);
  row.is_changing = row.has_announced_load = false;
  if (row.state == ModelState::kAbsent) table_.rows_.erase(name_);
}

void ModelTable::Change::Record(History history) {
  const absl::MutexLock lock(table_.mutex_);
  table_.rows_.at(name_).history = std::move(history);
}

ModelVersions ModelTable::Change::Apply(ModelEvent event, ModelVersions versions,
                                        std::string reason) {
  const absl::MutexLock lock(table_.mutex_);
  Row& row = table_.rows_.at(name_);
  row.state = NextState(row.state, event);
  row.has_announced_load = false;
  if (event == ModelEvent::kLoaded || event == ModelEvent::kUnloaded) row.versions.swap(versions);
  if (event == ModelEvent::kFailedOnDisk) row.failure = std::move(reason);
  if (row.state != ModelState::kFailed) row.failure.clear();
  return versions;
}

const ModelTable::Row& ModelTable::RowOf(std::string_view name) const {
  static const absl::NoDestructor<Row> absent;
  const auto found = rows_.find(name);
  return found == rows_.end() ? *absent : found->second;
}

ModelTable::Rows ModelTable::rows() const {
  const absl::ReaderMutexLock lock(mutex_);
  return rows_;
}

ModelState ModelTable::StateOf(std::string_view name) const {
  const absl::ReaderMutexLock lock(mutex_);
  return RowOf(name).state;
}

ModelTable::History ModelTable::HistoryOf(std::string_view name) const {
  const absl::ReaderMutexLock lock(mutex_);
  return RowOf(name).history;
}

absl::StatusOr<std::shared_ptr<Model>> ModelTable::Find(std::string_view name,
                                                        std::string_view version) const {
  const absl::ReaderMutexLock lock(mutex_);
  const Row& row = RowOf(name);
  if (row.state != ModelState::kServing) {
    if (row.is_loading())
      return absl::UnavailableError(absl::StrCat("model '", name, "' is still loading"));
    if (row.state == ModelState::kAbsent) return NotLoaded(name);
    return absl::UnavailableError(absl::StrCat("model '", name, "' failed to load: ", row.failure));
  }
  if (version.empty()) return row.versions.rbegin()->second;
  std::vector<std::string> loaded;
  for (const auto& [number, model] : row.versions) {
    if (loaded.emplace_back(absl::StrCat(number)) == version) return model;
  }
  return absl::NotFoundError(absl::StrCat("model '", name, "' has version ",
                                          absl::StrJoin(loaded, ", "), " loaded, not '", version,
                                          "'"));
}

void ModelTable::Await(std::string_view name, size_t max_waiting,
                       absl::FunctionRef<bool()> gives_up) {
  constexpr absl::Duration kBetweenChecks = absl::Milliseconds(100);
  const auto is_settled = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return RowOf(name).state != ModelState::kAwaited;
  };
  const absl::MutexLock lock(mutex_);
  if (waiting_calls_ >= max_waiting) return;
  ++waiting_calls_;
  while (!mutex_.AwaitWithTimeout(absl::Condition(&is_settled), kBetweenChecks)) {
    if (gives_up()) break;
  }
  --waiting_calls_;
}

}  // namespace quern
