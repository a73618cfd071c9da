#pragma once

#include <functional>

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/engine/plan.h"

namespace quern {

// Compares the steps that one stage's plans run on an accelerator with the CPU. Each step runs as
// in a request, with its own weights and its place in the arena, but on random data. Thread-safe.
class CrossCheck {
 public:
  // It leaves out the steps that it has passed before with the same shapes and algorithm. The plan
  // must be runnable, and `priority` is for the CPU's part.
  absl::Status Check(const Plan& plan, Priority priority, const std::function<bool()>& cancelled);

 private:
  bool HasPassed(uint64_t step) const;
  void NotePassed(uint64_t step);

  mutable absl::Mutex mutex_;
  absl::flat_hash_set<uint64_t> passed_ ABSL_GUARDED_BY(mutex_);
};

// Whether a check failed because of what the accelerator did. The message then names the step.
bool IsDisagreement(const absl::Status& status);

// Whether the step did not even run. Its algorithm is then not listed for that problem again.
bool HasDisqualified(const absl::Status& status);

}  // namespace quern
