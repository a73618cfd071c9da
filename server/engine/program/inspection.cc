#include "server/engine/program/inspection.h"

#include "absl/container/flat_hash_set.h"

namespace quern {
namespace {

absl::StatusOr<StagePlans> FirstStage(const Program::Placed& program, const Signature& signature) {
  ABSL_RETURN_IF_ERROR(CheckSignature(signature, program.graph));
  StagePlans plans{.unreached = CountStages(program.routine)};
  const std::vector<Routine::Part>& parts = program.routine.parts;
  if (parts.empty() || !parts[0].plans) return plans;
  StageSignature own;
  for (size_t slot : parts[0].slots.inputs) {
    own.shapes.push_back(
        slot < signature.size()
            ? signature[slot]
            : program.graph.variables[slot - signature.size()].initial.type().shape);
  }
  ABSL_ASSIGN_OR_RETURN(SharedPlan plan, parts[0].plans->Preview(own, /*runnable=*/false));
  plans.reached.emplace_back(parts[0].plans, std::move(plan));
  --plans.unreached;
  return plans;
}

absl::StatusOr<StagePlans> StagesOf(const Itinerary& itinerary) {
  StagePlans plans;
  absl::flat_hash_set<const PlanCache*> seen;
  for (const Itinerary::Stop& stop : itinerary.stops()) {
    if (!stop.stage || !seen.insert(stop.stage.get()).second) continue;
    ABSL_ASSIGN_OR_RETURN(SharedPlan plan,
                          stop.stage->Preview(*stop.signature, /*runnable=*/false));
    plans.reached.emplace_back(stop.stage, std::move(plan));
  }
  return plans;
}

}  // namespace

const Signature& SignatureOf(const Subject& subject) {
  if (const auto* inputs = std::get_if<Program::Inputs>(&subject)) return inputs->signature;
  if (const auto* shapes = std::get_if<Signature>(&subject)) return *shapes;
  return std::get<std::shared_ptr<const Itinerary>>(subject)->signature;
}

size_t CountStages(const Routine& routine) {
  size_t count = 0;
  routine.VisitStages([&](PlanCache&) { ++count; });
  return count;
}

absl::StatusOr<SharedPlan> Inspector::PlanFor(PlanCache& stage, const StageSignature& signature) {
  // A loop may have new shapes on every trip.
  constexpr size_t kMaxPreviews = 1024;
  if (previews_.size() >= kMaxPreviews) previews_.clear();
  SharedPlan& plan = previews_[{stage.shared_from_this(), signature}];
  if (!plan) {
    ABSL_ASSIGN_OR_RETURN(plan, stage.Preview(signature, /*runnable=*/true));
  }
  return plan;
}

absl::StatusOr<StagePlans> InspectPlans(const Program::Placed& program, const Subject& subject,
                                        const Observer& observer) {
  if (const auto* shapes = std::get_if<Signature>(&subject)) return FirstStage(program, *shapes);
  const auto* inputs = std::get_if<Program::Inputs>(&subject);
  if (inputs == nullptr) return StagesOf(*std::get<std::shared_ptr<const Itinerary>>(subject));
  Inspector::Previews previews;
  Inspector inspector(program.context, observer, previews);
  ABSL_RETURN_IF_ERROR(inspector.Run(program.routine, program.Arguments(*inputs)).status());
  return StagesOf(inspector.itinerary());
}

}  // namespace quern
