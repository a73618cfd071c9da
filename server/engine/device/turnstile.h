#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace quern {

struct Priority {
  enum Level {
    // First come, first served.
    kRequest,
    // Work that someone waits for, such as a load. It takes the gaps between requests, and a short
    // turn now and then if there are none.
    kBackground,
    // Runs only once requests have stopped for a while.
    kIdle,
  };

  // NOLINTNEXTLINE(google-explicit-constructor): most priorities are just a level.
  Priority(Level level, const std::function<bool()>* cancelled = nullptr)
      : level(level), cancelled(cancelled) {}

  Level level;
  // Once it returns true, idle work counts as background work, so that it can wind up and let go of
  // its memory however busy the device is.
  const std::function<bool()>* cancelled;
};

// Admits users to a device in turn. Only requests may be inside together.
class Turnstile {
 public:
  explicit Turnstile(int capacity = 1) : capacity_(capacity) {}

  // Blocks. Returns false if the caller was let in although requests wanted the device.
  bool Enter(Priority priority, bool alone = true);
  void Leave();

  bool RequestWaiting() const { return waiting_requests_.load(std::memory_order_relaxed) > 0; }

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
  std::atomic<int> waiting_requests_ = 0;
};

}  // namespace quern
