#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

#include "absl/time/time.h"

namespace quern {

struct LatencyHistogram {
  static constexpr std::array kBoundSeconds = {1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                               0.05, 0.1,    0.25, 0.5,  1.0,    2.5,  5.0,  10.0};
  void Add(absl::Duration time) {
    ++counts[std::ranges::lower_bound(kBoundSeconds, absl::ToDoubleSeconds(time)) -
             kBoundSeconds.begin()];
    sum += time;
  }

  // The last is for what exceeds every bound.
  std::array<uint64_t, kBoundSeconds.size() + 1> counts{};
  absl::Duration sum;
};

// Of one run of a model, or summed over several.
struct RunTimes {
  void operator+=(const RunTimes& other) {
    preparing += other.preparing;
    computing += other.computing;
    delivering += other.delivering;
    core_time += other.core_time;
  }

  absl::Duration preparing, computing, delivering;
  // On the CPU, the computing counted for each core that it had.
  absl::Duration core_time;
};

// Cumulative, for one model.
struct Statistics {
  // Triton's reasons, as its metrics spell them.
  enum Failure { kRejected, kCancelled, kBackend, kOther };
  static constexpr std::array kFailureNames = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};
  struct Runs {
    uint64_t count = 0;
    RunTimes times;
  };

  // Of the requests that succeeded. Each counts the whole time of its batch.
  uint64_t successes = 0, samples = 0;
  LatencyHistogram total, queueing;
  RunTimes times;
  absl::Time last_request = absl::UnixEpoch();

  std::array<uint64_t, kFailureNames.size()> failures{};
  absl::Duration failing;

  uint64_t run_count = 0;
  std::map<int64_t, Runs> runs_by_samples;
  // Requests that are waiting now.
  int64_t pending = 0;
};

}  // namespace quern
