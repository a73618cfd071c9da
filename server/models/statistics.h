#pragma once

#include <cstdint>

#include "absl/time/time.h"

namespace quern {

// Cumulative, for one model.
struct Statistics {
  // Of the requests that succeeded.
  uint64_t successes = 0;
  uint64_t samples = 0;
  absl::Duration total, queueing, preparing, computing;

  uint64_t failures = 0;
  absl::Duration failing;

  absl::Time last_request = absl::UnixEpoch();
};

}  // namespace quern
