#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "graph/ir/schedule.h"
#include "server/engine/device/device.h"

namespace quern {

// Lets one model's plans share weights that have been packed, or copied to its accelerator. They
// live as long as some plan uses them. Thread-safe.
class PackedWeights {
 public:
  using Shared = std::shared_ptr<const Allocation>;

  // Null if the algorithm packs nothing.
  absl::StatusOr<Shared> FindOrPack(Device& device, Priority priority, const Schedule& schedule,
                                    const Schedule::Step& step, const Candidate& algorithm,
                                    const Kernel& kernel);
  absl::StatusOr<Shared> FindOrUpload(Device& device, Priority priority, const Tensor& constant);

  bool Has(const Schedule& schedule, const Schedule::Step& step, const Candidate& algorithm) const;
  bool empty() const;

 private:
  Shared Find(const std::string& key) const;
  // Returns the one that is kept, which another thread may have made meanwhile.
  Shared Keep(const std::string& key, Allocation memory, std::vector<Tensor> sources);

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const Allocation>> entries_
      ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quern
