#include "server/engine/program.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "graph/passes/passes.h"
#include "server/engine/system/log.h"

namespace quern {

Program::Program(Engine& engine, Graph graph, Policy policy)
    : engine_(engine), graph_(std::move(graph)), policy_(std::move(policy)) {
  absl::flat_hash_set<const void*> counted;
  for (const Value& value : graph_.values) {
    if (value.constant && counted.insert(&value.constant->bytes()).second) {
      weight_bytes_ += value.type.bytes();
    }
  }
}

absl::StatusOr<std::shared_ptr<Program>> Program::Create(Engine& engine, Graph graph, Policy policy,
                                                         const Observer& observer) {
  ABSL_RETURN_IF_ERROR(Optimize(graph, engine.operators()));
  std::shared_ptr<Program> program(new Program(engine, std::move(graph), std::move(policy)));
  ABSL_RETURN_IF_ERROR(program->Prepare(observer));
  return program;
}

absl::Status Program::Prepare(const Observer& observer) {
  engine_.device().ReleaseArena();
  ABSL_ASSIGN_OR_RETURN(weight_reservation_,
                        engine_.device().memory().Reserve(weight_bytes_, "the weights"));
  ABSL_ASSIGN_OR_RETURN(declared_, ParseSignatures(policy_.shapes, graph_),
                        _.SetPrepend() << "option 'shapes': ");
  if (declared_.size() > kMaxPlans) {
    return InvalidArgument("expected at most ", kMaxPlans, " declared shapes, got ",
                           declared_.size());
  }
  if (const Signature guess = DefaultSignature(graph_); declared_.empty() && IsStatic(guess)) {
    // An open first axis need not be a batch, and then 1 may not fit.
    const absl::Status fits = Narrow(graph_, guess).status();
    if (fits.ok()) declared_.push_back(guess);
  }

  AlgorithmCache& cache = engine_.selector().cache();
  cache.Refresh();
  const Tuner::Conditions tuning{Priority::kBackground, weight_bytes_,
                                 absl::Now() + policy_.tuning_budget, observer};
  for (const Signature& signature : declared_) {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, Build(signature, &tuning));
    // Zeros may be bad data for this graph, but a request would meet the same lack of memory.
    const absl::Status warmed = plan->Rehearse(engine_.device());
    if (absl::IsResourceExhausted(warmed)) return warmed;
  }
  return cache.Flush();
}

absl::StatusOr<Signature> Program::ChooseSignature(std::string_view text) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Signature> given, ParseSignatures(text, graph_));
  if (given.size() > 1) return InvalidArgument("expected one set of shapes, got ", given.size());
  if (!given.empty()) return given[0];
  return declared_.empty() ? DefaultSignature(graph_) : declared_[0];
}

absl::StatusOr<std::shared_ptr<const Plan>> Program::Build(const Signature& signature,
                                                           const Tuner::Conditions* tuning) {
  ABSL_ASSIGN_OR_RETURN(Plan compiled,
                        Compile(engine_, graph_, signature, policy_, packed_weights_, tuning));
  auto plan = std::make_shared<const Plan>(std::move(compiled));

  const absl::MutexLock lock(mutex_);
  CachedPlan& cached = plans_[signature];
  // Two requests may have compiled the same signature at once.
  if (cached.plan && tuning == nullptr) return cached.plan;
  cached = {plan, ++uses_, plan->provisional};
  if (plans_.size() > kMaxPlans) {
    plans_.erase(std::ranges::min_element(plans_, {},
                                          [](const auto& entry) { return entry.second.last_use; }));
  }
  if (plan->provisional && !std::exchange(tuning_posted_, true)) {
    engine_.idle_worker().Post([weak = weak_from_this()](const std::stop_token& stop) {
      if (const std::shared_ptr<Program> self = weak.lock()) {
        // As the last owner, this job would be tuning a model that has been unloaded.
        self->TuneWhenIdle([&] { return stop.stop_requested() || self.use_count() == 1; });
      }
    });
  }
  return plan;
}

std::optional<Signature> Program::TakeUntunedSignature() {
  const absl::MutexLock lock(mutex_);
  const auto latest = std::ranges::max_element(plans_, {}, [](const auto& entry) {
    return entry.second.awaits_tuning ? entry.second.last_use : 0;
  });
  tuning_posted_ = latest != plans_.end() && std::exchange(latest->second.awaits_tuning, false);
  return tuning_posted_ ? std::optional(latest->first) : std::nullopt;
}

void Program::TuneWhenIdle(const std::function<bool()>& cancelled) {
  const Tuner::Conditions tuning{.priority = Priority::kIdle,
                                 .weight_bytes = weight_bytes_,
                                 .observer{.cancelled = cancelled}};
  while (const std::optional<Signature> signature = TakeUntunedSignature()) {
    absl::Status status = Build(*signature, &tuning).status();
    status.Update(engine_.selector().cache().Flush());
    if (absl::IsCancelled(status)) return;
    const std::string shapes = FormatSignature(*signature, graph_);
    status.ok() ? LogInfo(absl::StrCat("tuned ", shapes, " while idle"))
                : LogWarning(absl::StrCat("cannot tune ", shapes, ": ", status.message()));
  }
}

absl::StatusOr<std::shared_ptr<const Plan>> Program::PlanFor(const Signature& signature) {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = plans_.find(signature); found != plans_.end()) {
      found->second.last_use = ++uses_;
      return found->second.plan;
    }
  }
  return Build(signature, nullptr);
}

absl::StatusOr<Program::Result> Program::Run(const Signature& signature,
                                             std::span<const void* const> inputs) {
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, PlanFor(signature));
  Result result;
  int64_t output_bytes = 0;
  for (const TensorType& type : plan->schedule.outputs) output_bytes += type.bytes();
  ABSL_ASSIGN_OR_RETURN(result.reservation,
                        engine_.device().memory().Reserve(output_bytes, "the outputs"));
  std::vector<void*> outputs;
  result.outputs.reserve(plan->schedule.outputs.size());
  for (const TensorType& type : plan->schedule.outputs) {
    outputs.push_back(result.outputs.emplace_back(type, std::string(type.bytes(), 0)).data.data());
  }

  const absl::Time planned = absl::Now();
  Device::Turn turn(engine_.device(), Priority::kRequest);
  const absl::Time admitted = absl::Now();
  ABSL_RETURN_IF_ERROR(plan->Run(turn, inputs, outputs));
  result.computing = absl::Now() - admitted;
  result.queueing = admitted - planned;
  result.planning = planned - start;
  return result;
}

}  // namespace quern
