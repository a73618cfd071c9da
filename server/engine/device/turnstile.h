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

// Admits one user at a time to a device.
class Turnstile {
 public:
  // Blocks. Returns false if the caller was let in although requests wanted the device.
  bool Enter(Priority priority);
  void Leave();

  bool RequestWaiting() const { return waiting_requests_.load(std::memory_order_relaxed) > 0; }

 private:
  bool IsFree() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return now_serving_ == next_ticket_; }

  absl::Mutex mutex_;
  uint64_t next_ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t now_serving_ ABSL_GUARDED_BY(mutex_) = 0;
  bool serving_request_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time last_request_end_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::atomic<int> waiting_requests_ = 0;
};

}  // namespace quern
