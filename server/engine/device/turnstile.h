#pragma once

#include <cstdint>

#include "absl/synchronization/mutex.h"
#include "server/engine/device/priority.h"

namespace quern {

// Admits users to an accelerator in turn. Only requests may be inside together.
class Turnstile {
 public:
  explicit Turnstile(int capacity) : capacity_(capacity) {}

  // Blocks.
  void Enter(Priority priority, bool alone);
  void Leave();

 private:
  bool IsFree() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return inside_ == 0 && next_admitted_ == next_ticket_;
  }

  const int capacity_;
  absl::Mutex mutex_;
  uint64_t next_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t next_admitted_ ABSL_GUARDED_BY(mutex_) = 0;
  int inside_ ABSL_GUARDED_BY(mutex_) = 0;
  bool shared_ ABSL_GUARDED_BY(mutex_) = false;
  bool serving_request_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time last_request_end_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace quern
