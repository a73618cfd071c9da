#include "server/engine/plan_cache.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

constexpr absl::Time kDeclared = absl::InfiniteFuture();

double LogOfElements(const StageSignature& signature) {
  double total = 1;
  for (const Dims& shape : signature.shapes) {
    double elements = 1;
    for (int64_t extent : shape) elements *= static_cast<double>(std::abs(extent));
    total += elements;
  }
  return std::log(total);
}

template <typename Map>
void DropOldestBeyond(size_t capacity, Map& entries) {
  if (entries.size() <= capacity) return;
  entries.erase(
      std::ranges::min_element(entries, {}, [](const auto& item) { return item.second.last_use; }));
}

}  // namespace

SharedPlan PlanCache::Peek(const StageSignature& signature) const {
  const absl::MutexLock lock(mutex_);
  const auto found = plans_.find(signature);
  return found == plans_.end() ? nullptr : found->second.plan;
}

std::vector<SharedPlan> PlanCache::Patterns(const StageSignature& signature) const {
  std::vector<SharedPlan> patterns;
  {
    const absl::MutexLock lock(mutex_);
    for (const auto& [outline, entry] : patterns_) patterns.push_back(entry.plan);
  }
  std::ranges::sort(patterns, {}, [size = LogOfElements(signature)](const SharedPlan& plan) {
    return std::pair(plan->outline->provisional, std::abs(LogOfElements(*plan->signature) - size));
  });
  return patterns;
}

absl::StatusOr<Plan> PlanCache::Build(const StageSignature& signature, Binding binding,
                                      bool may_share_outline) {
  // In reproducible mode, which shapes came before must not matter.
  may_share_outline &= !context_->policy.reproducible;
  for (const SharedPlan& pattern :
       may_share_outline ? Patterns(signature) : std::vector<SharedPlan>()) {
    if (pattern->outline->provisional && binding.tuning != nullptr) break;
    std::optional<Shapes> shapes = pattern->outline->ShapesFor(signature);
    if (!shapes) continue;
    binding.like = pattern.get();
    absl::StatusOr<Plan> plan =
        Bind(*context_, pattern->outline, *std::move(shapes), signature, binding);
    if (plan.ok() || absl::IsCancelled(plan.status())) return plan;
    if (absl::IsResourceExhausted(plan.status())) break;
  }
  binding.like = nullptr;
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Outline> outline,
                        Outline::Create(*context_, stage_, signature, binding.tuning));
  absl::StatusOr<Plan> plan = Bind(*context_, outline, Shapes(outline->rules), signature, binding);
  if (!absl::IsResourceExhausted(plan.status())) return plan;
  context_->MakeRoom();
  binding.afresh = true;
  return Bind(*context_, outline, Shapes(outline->rules), signature, binding);
}

void PlanCache::ReportFallbacks(const Plan& plan) {
  if (plan.accelerator == nullptr || reported_fallbacks_) return;
  const std::string fallbacks = plan.outline->ListHostSteps();
  if (fallbacks.empty() || reported_fallbacks_.exchange(true)) return;
  LogWarning(absl::StrCat("falling back to the CPU, since ", plan.accelerator->name(),
                          " has no algorithm for ", fallbacks));
}

absl::StatusOr<SharedPlan> PlanCache::BuildAndCheck(const StageSignature& signature,
                                                    const Binding& binding, bool may_share_outline,
                                                    const std::function<bool()>& cancelled) {
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(Plan plan, Build(signature, binding, may_share_outline));
  ReportFallbacks(plan);
  absl::Status checked = cross_check_.Check(plan, binding.priority, cancelled);
  while (HasDisqualified(checked)) {
    LogWarning(absl::StrCat(checked.message(), "; trying the next algorithm"));
    Binding afresh = binding;
    afresh.afresh = true;
    // Its packed weights may be what the next plan has no room for.
    plan.weights.clear();
    absl::StatusOr<Plan> next = Build(signature, afresh, /*may_share_outline=*/false);
    // These pass, whereas a disagreement moves the model to the CPU for good.
    if (absl::IsCancelled(next.status()) || absl::IsResourceExhausted(next.status()) ||
        absl::IsUnavailable(next.status())) {
      return next.status();
    }
    if (!next.ok()) return checked;
    plan = *std::move(next);
    checked = cross_check_.Check(plan, binding.priority, cancelled);
  }
  ABSL_RETURN_IF_ERROR(checked);
  if (binding.priority.level == Priority::kRequest) {
    plan.planning_time = absl::Now() - start;
  } else if (const SharedPlan replaced = Peek(signature)) {
    plan.planning_time = replaced->planning_time;
  }
  return std::make_shared<const Plan>(std::move(plan));
}

absl::StatusOr<SharedPlan> PlanCache::Declare(const StageSignature& signature,
                                              const Tuner::Conditions& tuning) {
  SharedPlan plan = Peek(signature);
  if (!plan || plan->provisional) {
    ABSL_ASSIGN_OR_RETURN(plan,
                          BuildAndCheck(signature, {.tuning = &tuning, .priority = tuning.priority},
                                        /*may_share_outline=*/false, tuning.observer.cancelled));
  }
  const absl::MutexLock lock(mutex_);
  const size_t others = std::ranges::count_if(plans_, [&](const auto& item) {
    return item.second.last_use == kDeclared && item.first != signature;
  });
  Keep(plan, others + 1 < context_->engine.limits().plans ? kDeclared : absl::Now());
  return plan;
}

SharedPlan PlanCache::Find(const StageSignature& signature) {
  const absl::MutexLock lock(mutex_);
  const auto found = plans_.find(signature);
  if (found == plans_.end()) return nullptr;
  Entry& entry = found->second;
  entry.last_use = std::max(entry.last_use, absl::Now());
  if (const auto own = patterns_.find(entry.plan->outline.get()); own != patterns_.end())
    own->second.last_use = std::max(own->second.last_use, entry.last_use);
  return entry.plan;
}

absl::StatusOr<SharedPlan> PlanCache::Get(const StageSignature& signature) {
  if (SharedPlan kept = Find(signature)) return kept;
  ABSL_ASSIGN_OR_RETURN(SharedPlan plan, BuildAndCheck(signature, {}, /*may_share_outline=*/true,
                                                       [] { return false; }));
  const absl::MutexLock lock(mutex_);
  // Two requests may have planned the same signature at once.
  if (plans_.contains(signature)) return plan;
  Keep(plan, absl::Now());
  if (!plan->provisional || std::exchange(tuning_posted_, true)) return plan;
  context_->engine.idle_worker().Post(
      absl::Now(), [weak = weak_from_this()](const std::stop_token& stop) {
        if (const std::shared_ptr<PlanCache> self = weak.lock()) {
          // As the last owner, this job would be tuning a model that has been unloaded.
          self->TuneWhenIdle([&] { return stop.stop_requested() || self.use_count() == 1; });
        }
      });
  return plan;
}

absl::StatusOr<SharedPlan> PlanCache::Preview(const StageSignature& signature, bool runnable) {
  if (SharedPlan kept = Peek(signature)) return kept;
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(Plan plan,
                        Build(signature, {.runnable = runnable}, /*may_share_outline=*/true));
  plan.planning_time = absl::Now() - start;
  return std::make_shared<const Plan>(std::move(plan));
}

absl::StatusOr<SharedPlan> PlanCache::Rehearse(const StageSignature& signature,
                                               const Observer& observer) {
  if (SharedPlan kept = Peek(signature)) return kept;
  ABSL_ASSIGN_OR_RETURN(
      SharedPlan plan,
      BuildAndCheck(signature, {.priority = {Priority::kBackground, &observer.cancelled}},
                    /*may_share_outline=*/true, observer.cancelled));
  const absl::MutexLock lock(mutex_);
  KeepAsPattern(plan, absl::Now());
  return plan;
}

void PlanCache::KeepAsPattern(const SharedPlan& plan, absl::Time use) {
  Entry& entry = patterns_[plan->outline.get()];
  if (entry.last_use != kDeclared) entry = {plan, use};
  DropOldestBeyond(context_->engine.limits().plans, patterns_);
  ScheduleSweep();
}

void PlanCache::Keep(const SharedPlan& plan, absl::Time use) {
  plans_[*plan->signature] = {plan, use, plan->provisional};
  DropOldestBeyond(context_->engine.limits().plans, plans_);
  KeepAsPattern(plan, use);
}

SharedPlan PlanCache::TakeUntunedPlan() {
  const absl::MutexLock lock(mutex_);
  const auto latest = std::ranges::max_element(plans_, {}, [](const auto& item) {
    return std::pair(item.second.awaits_tuning, item.second.last_use);
  });
  tuning_posted_ = latest != plans_.end() && std::exchange(latest->second.awaits_tuning, false);
  return tuning_posted_ ? latest->second.plan : nullptr;
}

void PlanCache::TuneWhenIdle(const std::function<bool()>& cancelled) {
  const Tuner::Conditions tuning{.priority = {Priority::kIdle, &cancelled},
                                 .weight_bytes = context_->weight_bytes,
                                 .observer{.cancelled = cancelled}};
  while (SharedPlan untuned = TakeUntunedPlan()) {
    const StageSignature signature = *std::exchange(untuned, nullptr)->signature;
    absl::StatusOr<SharedPlan> plan =
        BuildAndCheck(signature, {.tuning = &tuning, .priority = tuning.priority},
                      /*may_share_outline=*/true, cancelled);
    absl::Status status = plan.status();
    if (plan.ok()) {
      const absl::MutexLock lock(mutex_);
      if (const auto found = plans_.find(signature); found != plans_.end()) {
        if (const Outline* old = found->second.plan->outline.get(); old->provisional)
          patterns_.erase(old);
        KeepAsPattern(*plan, found->second.last_use);
        found->second.plan.swap(*plan);
      }
    }
    if (absl::IsCancelled(status)) return;
    plan = nullptr;
    context_->weights.DropSuperseded();
    context_->weights.Save();
    status.Update(context_->engine.FlushCaches());
    const std::string shapes = FormatShapes(signature.shapes, stage_);
    status.ok() ? LogInfo(absl::StrCat("tuned ", shapes, " while idle"))
                : LogWarning(absl::StrCat("cannot tune ", shapes, ": ", status.message()));
  }
}

void PlanCache::ScheduleSweep() {
  if (sweep_posted_) return;
  absl::Time oldest = kDeclared;
  for (const auto& [signature, entry] : plans_) oldest = std::min(oldest, entry.last_use);
  for (const auto& [outline, entry] : patterns_) oldest = std::min(oldest, entry.last_use);
  sweep_posted_ = oldest != kDeclared;
  if (!sweep_posted_) return;
  const absl::Duration idle_time = context_->policy.plan_idle_time;
  context_->engine.janitor().Post(oldest + idle_time,
                                  [weak = weak_from_this(), idle_time](const std::stop_token&) {
                                    const std::shared_ptr<PlanCache> self = weak.lock();
                                    if (!self) return;
                                    self->DropUnusedSince(absl::Now() - idle_time);
                                    const absl::MutexLock lock(self->mutex_);
                                    self->sweep_posted_ = false;
                                    self->ScheduleSweep();
                                  });
}

void PlanCache::DropUnusedSince(absl::Time time) {
  // They are freed outside the lock, since an accelerator may make that wait.
  std::vector<SharedPlan> dropped;
  const Side side = context_->device().side();
  int64_t dropped_arena_bytes = 0, kept_arena_bytes = 0;
  const auto is_idle = [&](const auto& item) {
    const Entry& entry = item.second;
    const bool idle = entry.last_use != kDeclared && entry.last_use <= time;
    if (idle) dropped.push_back(entry.plan);
    int64_t& bytes = idle ? dropped_arena_bytes : kept_arena_bytes;
    bytes = std::max(bytes, entry.plan->memory.arena_bytes()[side]);
    return idle;
  };
  {
    const absl::MutexLock lock(mutex_);
    std::erase_if(plans_, is_idle);
    std::erase_if(patterns_, is_idle);
  }
  if (dropped.empty()) return;
  if (dropped_arena_bytes > kept_arena_bytes) context_->device().ReleaseArenas();
  dropped.clear();
  LogDebug("dropped idle plans");
}

void PlanCache::Clear() {
  std::map<StageSignature, Entry> plans;
  std::map<const Outline*, Entry> patterns;
  const absl::MutexLock lock(mutex_);
  plans.swap(plans_);
  patterns.swap(patterns_);
}

PlanCache::Counts PlanCache::counts() const {
  const absl::MutexLock lock(mutex_);
  return {patterns_.size(), plans_.size()};
}

std::string FormatShapes(std::span<const Dims> shapes, const Graph& graph) {
  std::vector<std::string> parts;
  parts.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i)
    parts.push_back(
        absl::StrCat(graph.values[graph.inputs[i]].name, "=", absl::StrJoin(shapes[i], ",")));
  return absl::StrJoin(parts, " ");
}

}  // namespace quern
