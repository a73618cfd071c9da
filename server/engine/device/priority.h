#pragma once

#include <algorithm>
#include <climits>
#include <functional>

#include "absl/time/time.h"

namespace quern {

// What a run took of the CPU, or is expected to take.
struct Effort {
  // The time that one core would need.
  absl::Duration work;
  // More would not make it quicker.
  int useful_cores = INT_MAX;
};

// A run that is longer than this steps aside for one with that much work.
inline absl::Duration MuchLongerThan(absl::Duration work) {
  // Below this, stepping aside gains less than a task may take to end.
  constexpr absl::Duration kLeast = absl::Milliseconds(5);
  return std::max(kLeast, 4 * work);
}

struct Priority {
  enum Level {
    kRequest,
    // Work that someone waits for, such as a load. It takes what requests leave, and a short turn
    // now and then if they leave nothing.
    kBackground,
    // Runs only once everything else has stopped for a while.
    kIdle,
  };

  // NOLINTNEXTLINE(google-explicit-constructor): most priorities are just a level.
  Priority(Level level, const std::function<bool()>* cancelled = nullptr, Effort expected = {})
      : level(level), cancelled(cancelled), expected(expected) {}

  Level level;
  // Any thread may call it. Once it returns true, a kernel on the CPU stops, and work that is
  // waiting gets its turn, so that it can wind up and let go of its memory.
  const std::function<bool()>* cancelled;
  Effort expected;
};

}  // namespace quern
