#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/models/life_cycle.h"
#include "server/models/model_loader.h"

namespace quern {

// Where each name stands in its life cycle, with the versions that serve under it. Thread-safe.
class ModelTable {
 public:
  struct History {
    // The stamps of the repository's files when a load last read them, and when they last came to
    // serve as they were. The second is empty while something else serves.
    std::string tried_stamp, served_stamp;
    // Of what serves.
    absl::Duration load_time;
  };

  // The sole right to change one name. Changes wait for each other, so that each hands the model's
  // variables on to the next.
  class Change {
   public:
    // While a load is announced, callers hear that the model is loading unless it serves already.
    enum class Kind { kAnnouncedLoad, kQuiet };

    Change(ModelTable& table, std::string name, Kind kind);
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change();

    const std::string& name() const { return name_; }
    ModelState state() const { return table_.StateOf(name_); }

    History history() const { return table_.HistoryOf(name_); }
    void Record(History history);

    void Expect() { Apply(ModelEvent::kFoundOnDisk); }
    // These two return the versions that served until now.
    ModelVersions Serve(ModelVersions versions) {
      return Apply(ModelEvent::kLoaded, std::move(versions));
    }
    ModelVersions Remove() { return Apply(ModelEvent::kUnloaded); }
    void Fail(std::string reason) { Apply(ModelEvent::kFailedOnDisk, {}, std::move(reason)); }
    void Abandon() { Apply(ModelEvent::kAbandoned); }

   private:
    ModelVersions Apply(ModelEvent event, ModelVersions versions = {}, std::string reason = "");

    ModelTable& table_;
    const std::string name_;
  };

  struct Row {
    ModelState state = ModelState::kAbsent;
    // Only while it serves.
    ModelVersions versions;
    // Only while it has failed.
    std::string failure;
    History history;
    bool is_changing = false;
    bool has_announced_load = false;

    bool is_loading() const { return state == ModelState::kAwaited || has_announced_load; }
  };
  using Rows = std::map<std::string, Row, std::less<>>;

  // The names that are absent and unchanging have no row.
  Rows rows() const;
  ModelState StateOf(std::string_view name) const;
  History HistoryOf(std::string_view name) const;
  // An empty version means the highest.
  absl::StatusOr<std::shared_ptr<Model>> Find(std::string_view name,
                                              std::string_view version) const;
  // Returns once the name is no longer awaited, or on `gives_up`. It returns at once if
  // `max_waiting` calls are waiting already.
  void Await(std::string_view name, size_t max_waiting, absl::FunctionRef<bool()> gives_up);

 private:
  const Row& RowOf(std::string_view name) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  Rows rows_ ABSL_GUARDED_BY(mutex_);
  size_t waiting_calls_ ABSL_GUARDED_BY(mutex_) = 0;
};

absl::Status NotLoaded(std::string_view name);

}  // namespace quern
