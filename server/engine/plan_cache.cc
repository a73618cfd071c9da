#include "server/engine/plan_cache.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "server/engine/system/log.h"

namespace quern {

using SharedPlan = std::shared_ptr<const Plan>;

void PlanCache::ReportFallbacks(const Plan& plan) const {
  const std::string fallbacks = ListFallbacks(plan.schedule);
  if (fallbacks.empty() || reported_fallbacks_.exchange(true)) return;
  LogWarning(absl::StrCat("falling back to the CPU, since ", plan.accelerator->name(),
                          " has no algorithm for ", fallbacks));
}

absl::StatusOr<SharedPlan> PlanCache::Build(const Key& key, const Compilation& compilation) const {
  std::optional<Graph> informed;
  if (!key.data.empty()) informed = graph_;
  for (const auto& [position, data] : key.data) {
    Value& input = informed->values[graph_.inputs[position]];
    ABSL_ASSIGN_OR_RETURN(input.constant,
                          Tensor::FromBytes({input.type.data_type, key.shapes[position]}, data));
  }
  ABSL_ASSIGN_OR_RETURN(Plan plan,
                        Compile(engine_, informed ? *informed : graph_, key.shapes, compilation));
  if (plan.accelerator != nullptr && compilation.weights != nullptr) ReportFallbacks(plan);
  return std::make_shared<const Plan>(std::move(plan));
}

absl::StatusOr<SharedPlan> PlanCache::BuildAndCheck(const Key& key,
                                                    const Tuner::Conditions* tuning) {
  ABSL_ASSIGN_OR_RETURN(SharedPlan plan, Build(key, {policy_, &packed_weights_, tuning}));
  ABSL_RETURN_IF_ERROR(tuning != nullptr
                           ? cross_check_.Check(*plan, tuning->priority, tuning->observer.cancelled)
                           : cross_check_.Check(*plan, Priority::kRequest, [] { return false; }));
  return plan;
}

absl::StatusOr<SharedPlan> PlanCache::Declare(const Key& key, const Tuner::Conditions& tuning) {
  ABSL_ASSIGN_OR_RETURN(SharedPlan plan, BuildAndCheck(key, &tuning));
  const absl::MutexLock lock(mutex_);
  entries_[key] = {.plan = plan, .declared = true};
  return plan;
}

absl::StatusOr<SharedPlan> PlanCache::Get(const Key& key) {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      found->second.last_use = absl::Now();
      return found->second.plan;
    }
  }
  ABSL_ASSIGN_OR_RETURN(SharedPlan plan, BuildAndCheck(key, nullptr));
  const absl::MutexLock lock(mutex_);
  Admit(key, plan);
  return plan;
}

SharedPlan PlanCache::Peek(const Key& key) const {
  const absl::MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.plan;
}

absl::StatusOr<SharedPlan> PlanCache::Preview(const Key& key, bool runnable) {
  if (SharedPlan kept = Peek(key)) return kept;
  return Build(key, {policy_, runnable ? &packed_weights_ : nullptr});
}

absl::StatusOr<SharedPlan> PlanCache::Rehearse(const Key& key, const Observer& observer) {
  if (SharedPlan kept = Peek(key)) return kept;
  // The first plan to use the shared weights is the one that leaves room for them all.
  PackedWeights weights;
  ABSL_ASSIGN_OR_RETURN(SharedPlan plan, Build(key, {policy_, &weights}));
  ABSL_RETURN_IF_ERROR(cross_check_.Check(*plan, Priority::kBackground, observer.cancelled));
  return plan;
}

void PlanCache::Clear() {
  // They are freed outside the lock, since an accelerator may make that wait.
  std::map<Key, Entry> dropped;
  const absl::MutexLock lock(mutex_);
  dropped.swap(entries_);
}

void PlanCache::Admit(const Key& key, const SharedPlan& plan) {
  const bool provisional = plan->provisional;
  // Two requests may have compiled the same signature at once.
  if (!entries_.try_emplace(key, plan, absl::Now(), false, provisional).second) return;
  if (entries_.size() > engine_.limits().plans) {
    entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& item) {
      return std::pair(item.second.declared, item.second.last_use);
    }));
  }
  ScheduleSweep();
  if (!provisional || std::exchange(tuning_posted_, true)) return;
  engine_.idle_worker().Post(absl::Now(), [weak = weak_from_this()](const std::stop_token& stop) {
    if (const std::shared_ptr<PlanCache> self = weak.lock()) {
      // As the last owner, this job would be tuning a model that has been unloaded.
      self->TuneWhenIdle([&] { return stop.stop_requested() || self.use_count() == 1; });
    }
  });
}

std::optional<PlanCache::Key> PlanCache::TakeUntunedKey() {
  const absl::MutexLock lock(mutex_);
  const auto latest = std::ranges::max_element(entries_, {}, [](const auto& item) {
    return std::pair(item.second.awaits_tuning, item.second.last_use);
  });
  tuning_posted_ = latest != entries_.end() && std::exchange(latest->second.awaits_tuning, false);
  return tuning_posted_ ? std::optional(latest->first) : std::nullopt;
}

void PlanCache::TuneWhenIdle(const std::function<bool()>& cancelled) {
  const Tuner::Conditions tuning{.priority = {Priority::kIdle, &cancelled},
                                 .weight_bytes = weight_bytes_,
                                 .observer{.cancelled = cancelled}};
  while (const std::optional<Key> key = TakeUntunedKey()) {
    absl::StatusOr<SharedPlan> plan = BuildAndCheck(*key, &tuning);
    absl::Status status = plan.status();
    if (plan.ok()) {
      const absl::MutexLock lock(mutex_);
      if (const auto found = entries_.find(*key); found != entries_.end())
        found->second.plan.swap(*plan);
    }
    status.Update(engine_.FlushCaches());
    if (absl::IsCancelled(status)) return;
    const std::string shapes = FormatSignature(key->shapes, graph_);
    status.ok() ? LogInfo(absl::StrCat("tuned ", shapes, " while idle"))
                : LogWarning(absl::StrCat("cannot tune ", shapes, ": ", status.message()));
  }
}

void PlanCache::ScheduleSweep() {
  absl::Time oldest = absl::InfiniteFuture();
  for (const auto& [key, entry] : entries_) {
    if (!entry.declared) oldest = std::min(oldest, entry.last_use);
  }
  const absl::Time due = oldest + policy_.plan_idle_time;
  if (due == absl::InfiniteFuture() || std::exchange(sweep_posted_, true)) return;
  engine_.janitor().Post(due, [weak = weak_from_this()](const std::stop_token&) {
    if (const std::shared_ptr<PlanCache> self = weak.lock()) self->DropIdlePlans();
  });
}

void PlanCache::DropIdlePlans() {
  // They are freed outside the lock, since an accelerator may make that wait.
  std::vector<SharedPlan> dropped;
  const auto arena_bytes = [](const Plan& plan) {
    return plan.memory.arena_bytes[plan.device().side()];
  };
  int64_t kept_arena_bytes = 0;
  {
    const absl::MutexLock lock(mutex_);
    std::erase_if(entries_, [&](const auto& item) {
      const Entry& entry = item.second;
      const bool idle = !entry.declared && absl::Now() >= entry.last_use + policy_.plan_idle_time;
      if (idle) dropped.push_back(entry.plan);
      if (!idle) kept_arena_bytes = std::max(kept_arena_bytes, arena_bytes(*entry.plan));
      return idle;
    });
    sweep_posted_ = false;
    ScheduleSweep();
  }
  if (dropped.empty()) return;
  const bool arena_shrinks = std::ranges::any_of(
      dropped, [&](const SharedPlan& plan) { return arena_bytes(*plan) > kept_arena_bytes; });
  if (arena_shrinks) dropped[0]->device().ReleaseArenas();
  dropped.clear();
  LogDebug("dropped idle plans");
}

}  // namespace quern
