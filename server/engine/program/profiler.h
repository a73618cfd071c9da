#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/engine/program/inspection.h"

namespace quern {

struct StepProfile {
  struct Entry {
    Candidate candidate;
    // Its time on its own, or else why it has none.
    std::optional<double> seconds;
    std::string rejection;
  };

  std::string name;
  // As the request reaches them. A node of the host's counts with the stage before it.
  size_t stage = 0;
  // Either the call of its first run, or a node of the host's.
  std::shared_ptr<const Call> call;
  const Device* device = nullptr;
  std::shared_ptr<const HostNode> host;
  // These are over all its runs in one request. The time is the median of several requests.
  int64_t runs = 0;
  double flops = 0, seconds = 0;
  std::vector<Entry> candidates;
};

struct RequestProfile {
  std::vector<StepProfile> steps;
  absl::Duration planning_time;
  // The stages that are left out because made-up data failed before them.
  size_t unreached_stages = 0;
};

// Times every step of a request, and each step's other candidates where the cache has no time for
// them. It changes neither the model's plans nor the cache.
absl::StatusOr<RequestProfile> ProfileRequest(const Program::Placed& program,
                                              const Subject& subject, const Observer& observer);

}  // namespace quern
