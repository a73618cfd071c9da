#include "server/engine/plan.h"

#include <cstring>

#include "server/engine/execution.h"

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

absl::Status OnZeros(const Plan& plan, Priority priority, Execution::Body body) {
  std::vector<Allocation> zeros;
  std::vector<const void*> inputs;
  for (const Schedule::Buffer& buffer : plan.schedule.buffers) {
    if (buffer.kind != Kind::kInput) continue;
    ABSL_ASSIGN_OR_RETURN(
        zeros.emplace_back(),
        plan.cpu->memory().Allocate(buffer.bytes, absl::StrCat("tensor '", buffer.name, "'")));
    inputs.push_back(std::memset(zeros.back().get(), 0, buffer.bytes));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Output> outputs, plan.AllocateOutputs());
  return Execution::With(plan, inputs, outputs, priority, body);
}

}  // namespace

absl::Status Output::Allocate(MemoryBudget& memory, std::string_view name) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  ABSL_ASSIGN_OR_RETURN(reservation,
                        memory.Reserve(type.bytes(), absl::StrCat("tensor '", name, "'")));
  data.resize(type.bytes());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Output>> Plan::AllocateOutputs() const {
  std::vector<Output> outputs(schedule.outputs.size());
  for (const Schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Kind::kOutput) continue;
    Output& output = outputs[buffer.position];
    output.type = schedule.outputs[buffer.position];
    if (IsStatic(output.type.shape)) {
      ABSL_RETURN_IF_ERROR(output.Allocate(cpu->memory(), buffer.name));
    }
  }
  return outputs;
}

absl::Status Plan::Run(std::span<const void* const> inputs, std::span<Output> outputs,
                       Turn::Work proceed, Priority priority) const {
  return Execution::With(*this, inputs, outputs, priority,
                         [&](Execution& execution) { return execution.RunAll(proceed); });
}

absl::Status Plan::WarmUp(Turn::Work proceed) const {
  // An accelerator records the second run.
  for (int runs = accelerator != nullptr ? 2 : 1; runs > 0; --runs) {
    absl::Status status = OnZeros(*this, Priority::kBackground,
                                  [&](Execution& execution) { return execution.RunAll(proceed); });
    if (!status.ok() && !absl::IsInvalidArgument(status)) return status;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Plan::TimeSteps() const {
  // A step that rejects zeros counts as quick.
  std::vector<double> seconds(calls.size(), 1e-9);
  ABSL_RETURN_IF_ERROR(OnZeros(*this, Priority::kRequest, [&](Execution& execution) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const absl::StatusOr<double> timed = execution.TimeStep(i);
      if (timed.ok()) seconds[i] = *timed;
      if (!timed.ok() && !absl::IsInvalidArgument(timed.status())) return timed.status();
    }
    return absl::OkStatus();
  }));
  return seconds;
}

}  // namespace quern
