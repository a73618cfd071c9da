#pragma once

#include "absl/container/flat_hash_map.h"
#include "graph/passes/stages.h"
#include "server/engine/plan_cache.h"
#include "server/engine/program/signature.h"

namespace quern {

// The way that one request took through a program. It holds none of the request's data but the
// numbers that decided shapes.
class Itinerary {
 public:
  struct Stop {
    // Either a stage with one of its signatures, or a node of the host's with the time that it
    // took.
    std::shared_ptr<PlanCache> stage;
    std::shared_ptr<const StageSignature> signature;
    std::shared_ptr<const HostNode> host;
    absl::Duration host_time;
    int64_t runs = 0;
  };

  void Add(const std::shared_ptr<PlanCache>& stage, const Plan& plan);
  void Add(const std::shared_ptr<const HostNode>& host, absl::Duration time);

  // As they were first reached.
  const std::vector<Stop>& stops() const { return stops_; }
  // What its plans took to make, whichever request waited for them.
  absl::Duration planning_time() const { return planning_time_; }

  // Of the request's inputs.
  Signature signature;

 private:
  std::vector<Stop> stops_;
  // From a signature, a stage or a node to its latest stop.
  absl::flat_hash_map<const void*, size_t> positions_;
  absl::Duration planning_time_;
};

}  // namespace quern
