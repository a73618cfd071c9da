#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "graph/ir/schedule.h"
#include "server/engine/device/device.h"

namespace quern {

// Lets one model's plans share packed weights, which live as long as some plan uses them.
// Thread-safe.
class PackedWeights {
 public:
  // Null if the algorithm packs nothing.
  absl::StatusOr<std::shared_ptr<const Allocation>> FindOrPack(Device& device, Priority priority,
                                                               const Schedule& schedule,
                                                               const Schedule::Step& step,
                                                               const Candidate& algorithm,
                                                               const Kernel& kernel);

  bool Has(const Schedule& schedule, const Schedule::Step& step, const Candidate& algorithm) const;
  bool empty() const;

 private:
  std::shared_ptr<const Allocation> Find(const std::string& key) const;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const Allocation>> entries_
      ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quern
