#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/engine/program.h"

namespace quern {

struct StepProfile {
  struct Entry {
    Candidate candidate;
    // Its time on its own, or else why it has none.
    std::optional<double> seconds;
    std::string rejection;
  };
  // The median in whole runs.
  double seconds = 0;
  std::vector<Entry> candidates;
};

// Times a plan's steps, and each step's other candidates where the cache has no time for them.
// It changes neither the plan nor the cache.
absl::StatusOr<std::vector<StepProfile>> ProfilePlan(Engine& engine, const Plan& plan,
                                                     int64_t weight_bytes,
                                                     const Observer& observer);

}  // namespace quern
