#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/engine/tuning/trial.h"

namespace quern {
namespace v1 {
class AlgorithmRecords;
}

// Remembers one device's trials. It names algorithms and never decides alone: a choice is always
// made among the candidates that the plugins list now. Thread-safe, and processes may share a file.
class AlgorithmCache {
 public:
  static constexpr uint32_t kFormatVersion = 1;
  static constexpr size_t kDefaultCapacity = 10'000;

  // With an empty path it lives in memory. A file that cannot be used costs only a warning. Past
  // the capacity, the oldest records go.
  AlgorithmCache(std::filesystem::path file, std::string environment,
                 size_t capacity = kDefaultCapacity);

  // Empty if there are none.
  Trials Find(const std::string& problem) const;
  // Keeps the problem's trials of other algorithms, which another policy may want.
  void Store(const std::string& problem, Trials trials);

  // Takes in what other processes have written.
  void Refresh();
  // Returns once everything stored is on disk.
  absl::Status Flush();
  absl::Status Clear();

  // Of every environment.
  v1::AlgorithmRecords Records() const;
  std::string Export() const;
  struct Imported {
    size_t records = 0;
    size_t usable_records = 0;
  };
  absl::StatusOr<Imported> Import(std::string_view file);

 private:
  struct Record {
    Trials trials;
    int64_t recorded_unix_micros = 0;
    bool saved = false;
  };
  // By environment and problem.
  using RecordMap = std::map<std::pair<std::string, std::string>, Record>;

  static absl::StatusOr<RecordMap> Parse(std::string_view file);
  void Merge(RecordMap records) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Trim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReadDisk() ABSL_EXCLUSIVE_LOCKS_REQUIRED(file_mutex_);

  const std::filesystem::path file_;
  const std::string environment_;
  const size_t capacity_;
  // Held during disk access, which lookups therefore never wait for.
  absl::Mutex file_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable absl::Mutex mutex_;
  RecordMap records_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quern
