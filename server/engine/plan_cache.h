#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/engine/binder.h"
#include "server/engine/cross_check.h"

namespace quern {

// The outlines and plans of one stage, for its recent signatures. Thread-safe.
// A plan for an accelerator is kept only once it has passed a CrossCheck.
class PlanCache : public std::enable_shared_from_this<PlanCache> {
 public:
  PlanCache(std::shared_ptr<PlanContext> context, Graph stage)
      : context_(std::move(context)), stage_(std::move(stage)) {}

  const Graph& stage() const { return stage_; }

  // Tunes a plan, and keeps it for good as long as that leaves room for one other.
  absl::StatusOr<SharedPlan> Declare(const StageSignature& signature,
                                     const Tuner::Conditions& tuning);

  // Never tunes: a new signature gets cached or heuristic choices, and is tuned later, when the
  // device is idle. Its plan goes when it has not been used for a while, or to make room.
  absl::StatusOr<SharedPlan> Get(const StageSignature& signature);

  // As Get, but null where that would have to make a plan.
  SharedPlan Find(const StageSignature& signature);

  // The plan that Get would give, but nothing new is kept or tuned. Unless it has to be `runnable`,
  // it may lack kernels and weights.
  absl::StatusOr<SharedPlan> Preview(const StageSignature& signature, bool runnable);

  // For a signature that a load has made up. It is checked as for Get, but is never tuned.
  absl::StatusOr<SharedPlan> Rehearse(const StageSignature& signature, const Observer& observer);

  // Drops the outlines and plans that were last used at this time or before, but for declared ones.
  void DropUnusedSince(absl::Time time);
  void Clear();

  struct Counts {
    size_t outlines, plans;
  };
  Counts counts() const;

 private:
  struct Entry {
    SharedPlan plan;
    // A declared one counts as used until the end of time.
    absl::Time last_use;
    bool awaits_tuning = false;
  };

  // Null if there is none. It does not count as a use.
  SharedPlan Peek(const StageSignature& signature) const;
  // The latest plan of each outline, the likeliest to suit the signature first.
  std::vector<SharedPlan> Patterns(const StageSignature& signature) const;
  absl::StatusOr<Plan> Build(const StageSignature& signature, Binding binding,
                             bool may_share_outline);
  absl::StatusOr<SharedPlan> BuildAndCheck(const StageSignature& signature, const Binding& binding,
                                           bool may_share_outline,
                                           const std::function<bool()>& cancelled);
  // Only the first time, since shapes may change with every request.
  void ReportFallbacks(const Plan& plan);
  void KeepAsPattern(const SharedPlan& plan, absl::Time use) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Keep(const SharedPlan& plan, absl::Time use) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  SharedPlan TakeUntunedPlan();
  void TuneWhenIdle(const std::function<bool()>& cancelled);
  void ScheduleSweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<PlanContext> context_;
  const Graph stage_;
  CrossCheck cross_check_;
  std::atomic<bool> reported_fallbacks_ = false;

  mutable absl::Mutex mutex_;
  std::map<StageSignature, Entry> plans_ ABSL_GUARDED_BY(mutex_);
  // For each outline, the plan that the next one is bound like.
  std::map<const Outline*, Entry> patterns_ ABSL_GUARDED_BY(mutex_);
  bool tuning_posted_ ABSL_GUARDED_BY(mutex_) = false;
  bool sweep_posted_ ABSL_GUARDED_BY(mutex_) = false;
};

// "x=1,3,8,8 y=1", with a shape for each of the graph's inputs.
std::string FormatShapes(std::span<const Dims> shapes, const Graph& graph);

}  // namespace quern
