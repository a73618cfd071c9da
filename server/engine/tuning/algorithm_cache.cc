#include "server/engine/tuning/algorithm_cache.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "graph/ir/errors.h"
#include "proto/algorithm_cache.pb.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

absl::StatusOr<Trial> ReadTrial(const v1::AlgorithmTrial& stored) {
  const bool timed = stored.outcome() == v1::AlgorithmTrial::TIMED;
  if (stored.outcome() == 0 || !v1::AlgorithmTrial::Outcome_IsValid(stored.outcome()) ||
      (timed && !(std::isfinite(stored.seconds()) && stored.seconds() > 0))) {
    return InvalidArgument("the algorithm cache has a meaningless trial of ", stored.algorithm());
  }
  return Trial{stored.algorithm(), static_cast<Trial::Outcome>(stored.outcome()), stored.seconds(),
               stored.note()};
}

}  // namespace

AlgorithmCache::AlgorithmCache(std::filesystem::path file, std::string environment, size_t capacity)
    : file_(std::move(file)), environment_(std::move(environment)), capacity_(capacity) {
  Refresh();
  const absl::MutexLock lock(mutex_);
  const auto foreign = [&](const auto& entry) { return entry.first.first != environment_; };
  if (!records_.empty() && std::ranges::all_of(records_, foreign)) {
    LogWarning(absl::StrCat(file_.string(), " is from another processor, thread count or build, ",
                            "so models will be tuned anew"));
  }
}

absl::StatusOr<AlgorithmCache::RecordMap> AlgorithmCache::Parse(std::string_view file) {
  v1::AlgorithmCacheFile envelope;
  if (!envelope.ParseFromString(file) || envelope.format_version() == 0) {
    return InvalidArgument("it is truncated, or no algorithm cache");
  }
  if (envelope.format_version() > kFormatVersion) {
    return Unimplemented("its format version ", envelope.format_version(),
                         " is newer than this Quern's ", kFormatVersion);
  }
  v1::AlgorithmRecords stored;
  if (envelope.checksum() != Checksum(envelope.records()) ||
      !stored.ParseFromString(envelope.records())) {
    return InvalidArgument("it is damaged, or no algorithm cache: the checksum does not match");
  }
  RecordMap records;
  for (const v1::AlgorithmRecord& entry : stored.records()) {
    Record& record = records[{entry.environment(), entry.problem()}];
    record.recorded_unix_micros = entry.recorded_unix_micros();
    for (const v1::AlgorithmTrial& trial : entry.trials()) {
      ABSL_ASSIGN_OR_RETURN(record.trials.emplace_back(), ReadTrial(trial));
    }
  }
  return records;
}

Trials AlgorithmCache::Find(const std::string& problem) const {
  const absl::MutexLock lock(mutex_);
  const auto found = records_.find({environment_, problem});
  return found == records_.end() ? Trials() : found->second.trials;
}

void AlgorithmCache::Store(const std::string& problem, Trials trials) {
  const absl::MutexLock lock(mutex_);
  Record& record = records_[{environment_, problem}];
  for (Trial& old : record.trials) {
    const auto fresh = std::ranges::find(trials, old.algorithm, &Trial::algorithm);
    if (fresh == trials.end()) {
      trials.push_back(std::move(old));
    } else if (fresh->outcome == Trial::Outcome::kUntimed) {
      *fresh = std::move(old);
    }
  }
  record = {std::move(trials),
            std::max(absl::ToUnixMicros(absl::Now()), record.recorded_unix_micros)};
  Trim();
}

void AlgorithmCache::Merge(RecordMap records) {
  records_.merge(records);
  // What is left clashes with a record of ours.
  for (auto& [key, record] : records) {
    Record& ours = records_[key];
    if (record.recorded_unix_micros > ours.recorded_unix_micros) ours = std::move(record);
  }
  Trim();
}

void AlgorithmCache::Trim() {
  if (records_.size() <= capacity_) return;
  std::vector<RecordMap::iterator> newest_first;
  for (auto it = records_.begin(); it != records_.end(); ++it) newest_first.push_back(it);
  std::ranges::sort(newest_first, std::greater(),
                    [](auto it) { return it->second.recorded_unix_micros; });
  // Making room for many keeps a full cache from sorting at every store.
  for (size_t i = capacity_ - capacity_ / 8; i < newest_first.size(); ++i)
    records_.erase(newest_first[i]);
}

void AlgorithmCache::ReadDisk() {
  if (file_.empty()) return;
  const absl::StatusOr<std::string> content = ReadFile(file_);
  absl::StatusOr<RecordMap> records = content.ok() ? Parse(*content) : content.status();
  if (!records.ok() && !absl::IsNotFound(records.status())) {
    LogWarning(absl::StrCat("ignoring ", file_.string(), ": ", records.status().message()));
  }
  const absl::MutexLock lock(mutex_);
  if (!records.ok()) {
    for (auto& [key, record] : records_) record.saved = false;
    return;
  }
  // The file has the last word on what was saved, so that clearing it in one process holds in all.
  std::erase_if(records_, [](const auto& entry) { return entry.second.saved; });
  for (auto& [key, record] : *records) record.saved = true;
  Merge(*std::move(records));
}

void AlgorithmCache::Refresh() {
  const absl::MutexLock lock(file_mutex_);
  ReadDisk();
}

absl::Status AlgorithmCache::Flush() {
  const absl::MutexLock file_lock(file_mutex_);
  std::vector<std::pair<RecordMap::key_type, int64_t>> unsaved;
  {
    const absl::MutexLock lock(mutex_);
    for (const auto& [key, record] : records_) {
      if (!record.saved) unsaved.emplace_back(key, record.recorded_unix_micros);
    }
  }
  if (file_.empty() || unsaved.empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(ReplaceFile(file_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(file_mutex_) {
    ReadDisk();
    return Export();
  }));
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, recorded] : unsaved) {
    const auto found = records_.find(key);
    if (found != records_.end() && found->second.recorded_unix_micros == recorded) {
      found->second.saved = true;
    }
  }
  return absl::OkStatus();
}

absl::Status AlgorithmCache::Clear() {
  const absl::MutexLock file_lock(file_mutex_);
  {
    const absl::MutexLock lock(mutex_);
    records_.clear();
  }
  return file_.empty() ? absl::OkStatus() : ReplaceFile(file_, [&] { return Export(); });
}

v1::AlgorithmRecords AlgorithmCache::Records() const {
  v1::AlgorithmRecords stored;
  const absl::MutexLock lock(mutex_);
  for (const auto& [key, record] : records_) {
    v1::AlgorithmRecord& entry = *stored.add_records();
    entry.set_environment(key.first);
    entry.set_problem(key.second);
    entry.set_recorded_unix_micros(record.recorded_unix_micros);
    for (const Trial& trial : record.trials) {
      v1::AlgorithmTrial& written = *entry.add_trials();
      written.set_algorithm(trial.algorithm);
      written.set_outcome(static_cast<v1::AlgorithmTrial::Outcome>(trial.outcome));
      written.set_seconds(trial.seconds);
      written.set_note(trial.note);
    }
  }
  return stored;
}

std::string AlgorithmCache::Export() const {
  v1::AlgorithmCacheFile envelope;
  envelope.set_format_version(kFormatVersion);
  envelope.set_records(Records().SerializeAsString());
  envelope.set_checksum(Checksum(envelope.records()));
  return envelope.SerializeAsString();
}

absl::StatusOr<AlgorithmCache::Imported> AlgorithmCache::Import(std::string_view file) {
  ABSL_ASSIGN_OR_RETURN(RecordMap records, Parse(file),
                        _.SetPrepend() << "cannot import the file: ");
  Imported imported{records.size()};
  for (const auto& [key, record] : records)
    imported.usable_records += key.first == environment_ ? 1 : 0;
  {
    const absl::MutexLock lock(mutex_);
    Merge(std::move(records));
  }
  ABSL_RETURN_IF_ERROR(Flush());
  return imported;
}

}  // namespace quern
