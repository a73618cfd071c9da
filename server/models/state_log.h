#pragma once

#include <compare>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "graph/ir/tensor.h"
#include "server/engine/job_queue.h"
#include "server/engine/system/files.h"

namespace quern {
namespace v1 {
class StateRecord;
}

// Names one variable of one version of a model.
struct VariableKey {
  // Format 1 does not say which version a value belongs to.
  static constexpr int64_t kAnyVersion = -1;

  VariableKey In(int64_t other_version) const { return {other_version, name, declaration}; }
  auto operator<=>(const VariableKey&) const = default;

  int64_t version;
  std::string name;
  // A hash of the declared type and initial value.
  uint64_t declaration;
};

// The versions that a model's latest load served, and those that only earlier loads did.
struct VersionHistory {
  std::set<int64_t> served, absent;
};

struct StateChange {
  // A variable with no value here has its initial one again.
  std::map<VariableKey, std::optional<Tensor>> values;
  std::optional<VersionHistory> versions;
};

// The file that holds a model's variables, as proto/state.proto describes it. Changes are appended,
// and it is written anew when most of it is out of date. Thread-safe, but only one may have a file.
class StateLog : public std::enable_shared_from_this<StateLog> {
 public:
  // No file is no error, but a damaged one is: starting afresh would silently lose what it held. A
  // last record that a crash cut short is dropped. `syncer` must outlive every write.
  static absl::StatusOr<std::shared_ptr<StateLog>> Open(const std::filesystem::path& path,
                                                        JobQueue& syncer);
  // Removes the file for good. Any log that has it must be closed first.
  static absl::Status Remove(const std::filesystem::path& path);
  ~StateLog();

  VersionHistory versions() const;
  // The variables that have a value.
  std::set<VariableKey> Keys() const;
  // Empty if the variable has no value.
  absl::StatusOr<std::optional<Tensor>> Read(const VariableKey& key, const TensorType& type) const;

  // On success the change survives the process, and within a second the machine too. On failure
  // nothing has changed.
  absl::Status Write(StateChange change);
  // For a change that a later load would make again. If it cannot be written now, it still holds,
  // and is written with the next.
  void WriteEventually(StateChange change);
  // Returns once all that was written is on the disk.
  absl::Status Sync();
  // From now on, changes are accepted and go nowhere.
  void Close();

 private:
  struct Extent {
    int64_t offset, bytes;
    uint64_t checksum;
  };
  // An open file, and what its records add up to.
  struct Contents {
    absl::StatusOr<std::string> Read(const Extent& extent) const;
    // These three leave it as it was if they fail.
    absl::Status ReadRecord(int64_t file_bytes);
    absl::Status AppendRecord(const v1::StateRecord& record,
                              std::span<const std::string_view> data);
    absl::Status AppendChange(const StateChange& change);
    void Apply(const v1::StateRecord& record, int64_t data_offset);

    std::shared_ptr<const File> file;
    int64_t end = 0;
    std::map<VariableKey, Extent> extents;
    VersionHistory versions;
  };

  StateLog(std::filesystem::path path, JobQueue& syncer)
      : path_(std::move(path)), syncer_(syncer) {}
  absl::Status Load(std::shared_ptr<const File> opened);
  bool HasRoomFor(const StateChange& change) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Store(const StateChange& change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Rewrite(StateChange change) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ScheduleSync(absl::Duration delay) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path path_;
  JobQueue& syncer_;

  mutable absl::Mutex mutex_;
  Contents contents_ ABSL_GUARDED_BY(mutex_);
  // What holds already, but is not in the file yet.
  StateChange unwritten_ ABSL_GUARDED_BY(mutex_);
  // False if there is no file in the present format, or a failure has left it in doubt.
  bool appendable_ ABSL_GUARDED_BY(mutex_) = false;
  bool unsynced_ ABSL_GUARDED_BY(mutex_) = false;
  bool sync_posted_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace quern
