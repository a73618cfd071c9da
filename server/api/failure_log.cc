#include "server/api/failure_log.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "server/engine/system/log.h"

namespace quern::api {
namespace {

constexpr absl::Duration kFailurePeriod = absl::Seconds(1);
constexpr size_t kFailuresPerPeriod = 10;

// It keeps both ends, since a cause may stand before or after the client's own text.
std::string Shortened(std::string_view text) {
  constexpr size_t kBytesAtEachEnd = 300;
  if (text.size() <= 2 * kBytesAtEachEnd) return std::string(text);
  return absl::StrCat(text.substr(0, kBytesAtEachEnd), "...",
                      text.substr(text.size() - kBytesAtEachEnd));
}

}  // namespace

FailureLog::FailureLog() : timer_([this] { EndPeriods(); }) {}

FailureLog::~FailureLog() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

void FailureLog::Record(std::string_view request, const absl::Status& status) {
  if (status.ok()) return;
  const std::string line =
      absl::StrCat(Shortened(request), " failed with ", absl::StatusCodeToString(status.code()),
                   ": ", Shortened(status.message()));
  {
    const absl::MutexLock lock(mutex_);
    if (written_.size() >= kFailuresPerPeriod || !written_.insert(line).second) {
      ++held_back_;
      return;
    }
  }
  LogWarning(line);
}

void FailureLog::EndPeriods() {
  const auto has_begun = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !written_.empty();
  };
  for (bool is_last = false; !is_last;) {
    int64_t count = 0;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_begun));
      is_last = mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kFailurePeriod);
      written_.clear();
      count = std::exchange(held_back_, 0);
    }
    if (count > 0)
      LogWarning(absl::StrCat("held back the lines of failed requests: ", count, " more"));
  }
}

}  // namespace quern::api
