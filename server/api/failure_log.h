#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace quern::api {

// Logs why requests fail, within bounds that keep clients from filling the disk. A second has at
// most ten such lines, all different, and then one that counts those held back. Thread-safe.
class FailureLog {
 public:
  FailureLog();
  // Writes the count that is still due.
  ~FailureLog();

  // Does nothing if the status is OK. `request` says what was asked, such as "POST /v2/models/m".
  // Both may hold any bytes that a client sent, and are shortened if they are long.
  void Record(std::string_view request, const absl::Status& status);

 private:
  // Ends each period, which begins with its first failure.
  void EndPeriods();

  absl::Mutex mutex_;
  std::set<std::string> written_ ABSL_GUARDED_BY(mutex_);
  int64_t held_back_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread timer_;
};

}  // namespace quern::api
