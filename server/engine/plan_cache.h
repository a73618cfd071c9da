#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/engine/compiler.h"
#include "server/engine/cross_check.h"

namespace quern {

// The plans of one stage of a graph, for its recent signatures. Thread-safe.
// A plan for an accelerator is kept only once it has passed a CrossCheck.
class PlanCache : public std::enable_shared_from_this<PlanCache> {
 public:
  struct Key {
    Signature shapes;
    // The data of the inputs that decide shapes, by position.
    std::map<size_t, std::string> data;

    auto operator<=>(const Key&) const = default;
  };

  // `weight_bytes` is the whole model's.
  PlanCache(Engine& engine, Graph graph, Policy policy, int64_t weight_bytes)
      : engine_(engine),
        graph_(std::move(graph)),
        policy_(std::move(policy)),
        weight_bytes_(weight_bytes) {}

  // Tunes a plan, and keeps it for good.
  absl::StatusOr<std::shared_ptr<const Plan>> Declare(const Key& key,
                                                      const Tuner::Conditions& tuning);

  // Never tunes: a new signature gets cached or heuristic choices, and is tuned later, when the
  // device is idle. Its plan goes when it has not been used for a while, or to make room.
  absl::StatusOr<std::shared_ptr<const Plan>> Get(const Key& key);

  // The plan that Get would give, but a new one is neither kept nor tuned. Unless it has to be
  // `runnable`, it may lack kernels and packed weights.
  absl::StatusOr<std::shared_ptr<const Plan>> Preview(const Key& key, bool runnable);

  // Checks the plan that Get would give, but keeps no new one.
  absl::StatusOr<std::shared_ptr<const Plan>> Rehearse(const Key& key, const Observer& observer);

  // Drops every plan.
  void Clear();

 private:
  struct Entry {
    std::shared_ptr<const Plan> plan;
    absl::Time last_use;
    bool declared = false;
    bool awaits_tuning = false;
  };

  absl::StatusOr<std::shared_ptr<const Plan>> Build(const Key& key,
                                                    const Compilation& compilation) const;
  absl::StatusOr<std::shared_ptr<const Plan>> BuildAndCheck(const Key& key,
                                                            const Tuner::Conditions* tuning);
  // Null if there is none. It does not count as a use.
  std::shared_ptr<const Plan> Peek(const Key& key) const;
  // Only the first time, since shapes may change with every request.
  void ReportFallbacks(const Plan& plan) const;
  void Admit(const Key& key, const std::shared_ptr<const Plan>& plan)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Key> TakeUntunedKey();
  void TuneWhenIdle(const std::function<bool()>& cancelled);
  void ScheduleSweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropIdlePlans();

  Engine& engine_;
  const Graph graph_;
  const Policy policy_;
  const int64_t weight_bytes_;
  PackedWeights packed_weights_;
  CrossCheck cross_check_;
  mutable std::atomic<bool> reported_fallbacks_ = false;

  mutable absl::Mutex mutex_;
  std::map<Key, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  bool tuning_posted_ ABSL_GUARDED_BY(mutex_) = false;
  bool sweep_posted_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace quern
