#include "server/tracing/trace_files.h"

#include <fcntl.h>

#include <chrono>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "graph/ir/errors.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"
#include "server/engine/system/text.h"

namespace quern {
namespace {

// The array's elements: for each visit, one that describes it and one with its timestamps.
std::string AsJsonElements(const TraceRecord& record) {
  const absl::Time monotonic_zero =
      absl::Now() - absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  const auto format = [&](std::string* out, const Timestamp& timestamp) {
    absl::StrAppend(out, R"({"name":")", timestamp.name, R"(","ns":)",
                    absl::ToInt64Nanoseconds(timestamp.time - monotonic_zero), "}");
  };
  return absl::StrJoin(record.visits, ",\n", [&](std::string* out, const ModelVisit& visit) {
    std::vector<Timestamp> timestamps = visit.Timestamps();
    if (visit.parent_id == 0) {
      timestamps.insert(timestamps.end(), record.timestamps.begin(), record.timestamps.end());
      std::ranges::stable_sort(timestamps, {}, &Timestamp::time);
    }
    absl::StrAppend(out, R"({"id":)", visit.id, R"(,"model_name":)", JsonString(visit.model),
                    R"(,"model_version":)", visit.version);
    if (!record.request_id.empty())
      absl::StrAppend(out, R"(,"request_id":)", JsonString(record.request_id));
    if (visit.parent_id != 0) absl::StrAppend(out, R"(,"parent_id":)", visit.parent_id);
    absl::StrAppend(out, "},\n", R"({"id":)", visit.id, R"(,"timestamps":[)",
                    absl::StrJoin(timestamps, ",", format), "]}");
  });
}

absl::StatusOr<File> OpenPartialFile(std::filesystem::path path) {
  return File::Open(path += ".partial", O_WRONLY | O_CREAT | O_TRUNC);
}

class TraceFiles final : public TraceSink {
 public:
  explicit TraceFiles(std::filesystem::path path)
      : path_(std::move(path)), writer_([this] { WriteUntilClosed(); }) {}

  ~TraceFiles() override {
    const absl::MutexLock lock(mutex_);
    is_closed_ = true;
  }

  bool Continues(const CallerContext&) const override { return false; }

  void Write(TraceRecord record) override {
    constexpr size_t kMaxWaitingVisits = 1 << 16;
    const absl::MutexLock lock(mutex_);
    has_dropped_ = has_dropped_ || waiting_visits_ >= kMaxWaitingVisits;
    if (waiting_visits_ >= kMaxWaitingVisits) return;
    waiting_visits_ += record.visits.size();
    waiting_.push_back(std::move(record));
  }

  void EndCount() override {
    const absl::MutexLock lock(mutex_);
    has_count_ended_ = true;
  }

 private:
  bool HasWork() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return is_closed_ || has_count_ended_ || !waiting_.empty();
  }

  void WriteUntilClosed() {
    for (bool is_closed = false; !is_closed;) {
      mutex_.LockWhen(absl::Condition(this, &TraceFiles::HasWork));
      const std::vector<TraceRecord> records = std::exchange(waiting_, {});
      waiting_visits_ = 0;
      is_closed = is_closed_;
      const bool has_dropped = std::exchange(has_dropped_, false);
      const bool has_count_ended = std::exchange(has_count_ended_, false);
      mutex_.unlock();
      if (has_dropped) LogWarning("dropping traces, which come faster than they can be written");
      for (const TraceRecord& record : records) Report(Append(record));
      if (has_count_ended && partial_ && is_numbered_) Report(Complete());
    }
    if (partial_) Report(Complete());
  }

  // A full disk would otherwise give a line for every trace.
  void Report(const absl::Status& status) {
    if (!std::exchange(is_failing_, !status.ok()) && !status.ok())
      LogWarning(absl::StrCat("dropping traces: ", status.message()));
  }

  absl::Status Append(const TraceRecord& record) {
    if (!partial_) {
      ABSL_ASSIGN_OR_RETURN(File file, OpenPartialFile(path_));
      partial_.emplace(std::move(file));
      bytes_ = traces_ = 0;
    }
    const std::string text = absl::StrCat(traces_ == 0 ? "[" : ",\n", AsJsonElements(record));
    ABSL_RETURN_IF_ERROR(partial_->Write(bytes_, text));
    bytes_ += std::ssize(text);
    ++traces_;
    is_numbered_ = record.traces_per_file > 0;
    const bool is_full = is_numbered_ && traces_ >= record.traces_per_file;
    return is_full ? Complete() : absl::OkStatus();
  }

  absl::Status Complete() {
    // A write that failed may have left a part of its trace.
    ABSL_RETURN_IF_ERROR(partial_->Truncate(bytes_));
    ABSL_RETURN_IF_ERROR(partial_->Write(bytes_, traces_ == 0 ? "[]\n" : "]\n"));
    ABSL_RETURN_IF_ERROR(partial_->MoveTo(is_numbered_ ? NextNumberedPath() : path_));
    partial_.reset();
    return absl::OkStatus();
  }

  // It passes over the files of an earlier run.
  std::filesystem::path NextNumberedPath() {
    for (std::error_code unknown;;) {
      std::filesystem::path path = absl::StrCat(path_.string(), ".", next_number_++);
      if (!std::filesystem::exists(path, unknown)) return path;
    }
  }

  const std::filesystem::path path_;

  absl::Mutex mutex_;
  std::vector<TraceRecord> waiting_ ABSL_GUARDED_BY(mutex_);
  size_t waiting_visits_ ABSL_GUARDED_BY(mutex_) = 0;
  bool has_dropped_ ABSL_GUARDED_BY(mutex_) = false, is_closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_count_ended_ ABSL_GUARDED_BY(mutex_) = false;

  // Only the writer uses these.
  std::optional<File> partial_;
  int64_t bytes_ = 0, traces_ = 0, next_number_ = 0;
  bool is_numbered_ = false, is_failing_ = false;
  // Last, so that it is joined first.
  std::jthread writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TraceSink>> OpenTraceFiles(const std::filesystem::path& path) {
  // A finished file is renamed onto the path, which would replace a device such as /dev/stdout.
  if (std::error_code absent; std::filesystem::exists(path, absent) &&
                              !is_regular_file(std::filesystem::symlink_status(path, absent))) {
    return InvalidArgument("'", path.string(), "' is not an ordinary file");
  }
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  ABSL_ASSIGN_OR_RETURN(const File trial, OpenPartialFile(absolute));
  ABSL_RETURN_IF_ERROR(RemoveFile(trial.path()));
  return std::make_unique<TraceFiles>(absolute);
}

}  // namespace quern
