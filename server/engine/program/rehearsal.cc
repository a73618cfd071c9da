#include "server/engine/program/rehearsal.h"

namespace quern {

bool EndsLoad(const absl::Status& status) {
  return IsDisagreement(status) || absl::IsCancelled(status) || absl::IsUnavailable(status);
}

absl::StatusOr<SharedPlan> Rehearsal::PlanFor(PlanCache& stage, const StageSignature& signature) {
  if (script_.is_made_up && !signature.data.empty())
    may_have_been_misled_ = has_data_decided_ = true;
  return script_.is_declared && !has_data_decided_ ? stage.Declare(signature, tuning_)
                                                   : stage.Rehearse(signature, tuning_.observer);
}

absl::Status Rehearsal::Execute(PlanCache& /*stage*/, const Plan& plan,
                                std::span<const void* const> inputs, std::span<Output> outputs) {
  std::vector<std::pair<Output*, Dims>> searches;
  for (Output& output : outputs) {
    if (!IsStatic(output.type.shape)) searches.emplace_back(&output, output.type.shape);
  }
  // A run that fails halfway leaves some unwritten.
  for (Output& output : outputs) output.Zero();
  absl::Status status;
  // An accelerator records the second run.
  for (int runs = plan.accelerator != nullptr ? 2 : 1; runs > 0 && status.ok(); --runs)
    status = plan.Run(inputs, outputs, {[&] { return Proceed(); }, tuning_.priority});
  if (!script_.is_made_up) return status;
  // The outputs of a stage that rejects the data, or finds too much in it, are as good as any
  // others.
  if (!absl::IsInvalidArgument(status) &&
      (searches.empty() || !absl::IsResourceExhausted(status))) {
    ABSL_RETURN_IF_ERROR(status);
  }
  may_have_been_misled_ = true;
  for (auto& [output, shape] : searches) {
    has_data_decided_ = true;
    if (status.ok() && !output->data.empty()) continue;
    // Searches give indices, and 0 is always a valid one. An extent of 1 is a class of its own.
    std::ranges::replace(shape, kOpen, 2);
    *output = {{output->type.data_type, shape}};
    ABSL_RETURN_IF_ERROR(output->Allocate(memory(), "made-up data"));
    output->Zero();
  }
  return absl::OkStatus();
}

absl::Status Rehearsal::Skip(const Routine& body, std::span<const Datum> inputs) {
  if (!script_.is_made_up) return absl::OkStatus();
  may_have_been_misled_ = true;
  const absl::Status status = RunRoutine(body, {inputs.begin(), inputs.end()}).status();
  return EndsLoad(status) ? status : absl::OkStatus();
}

}  // namespace quern
