#include "server/engine/plan.h"

#include <algorithm>
#include <cstring>

#include "server/engine/execution.h"

namespace quern {

absl::StatusOr<std::vector<Output>> Plan::AllocateOutputs(MemoryBudget& budget,
                                                          PrefixOf prefix_of) const {
  std::vector<Output> outputs;
  outputs.reserve(schedule().outputs.size());
  for (size_t index : schedule().outputs) {
    const Schedule::Buffer& buffer = schedule().buffers[index];
    Output& output = outputs.emplace_back(shapes[buffer.fact].type);
    if (buffer.growth_axis) {
      ABSL_ASSIGN_OR_RETURN(
          output.growing,
          GrowingTensor::Extend(
              buffer.extended_input ? prefix_of(*buffer.extended_input) : GrowingTensor::Prefix(),
              *buffer.growth_axis, output.type.bytes(), budget, buffer.name, accelerator));
    } else if (IsStatic(output.type.shape)) {
      ABSL_RETURN_IF_ERROR(output.Allocate(budget, buffer.name));
    }
  }
  return outputs;
}

StandIns Plan::FindStandIns(std::optional<size_t> step) const {
  StandIns found{.arena_bytes = memory.arena_bytes()};
  for (size_t i = 0; i < schedule().buffers.size(); ++i) {
    if (!schedule().buffers[i].is_resident()) continue;
    if (step && std::ranges::count(StepAt(*step).buffers, i) == 0) continue;
    int64_t& end = found.arena_bytes.accelerator;
    found.offsets[i] = (end / QUERN_ALIGNMENT + 1) * QUERN_ALIGNMENT;
    end = found.offsets[i] + schedule().buffers[i].Bytes(shapes);
  }
  return found;
}

absl::Status Plan::Run(std::span<const void* const> inputs, std::span<Output> outputs,
                       const RunTerms& terms) const {
  return Execution::With(*this, inputs, outputs, terms,
                         [&](Execution& execution) { return execution.RunAll(); });
}

absl::StatusOr<std::vector<double>> Plan::TimeSteps(std::span<const void* const> inputs,
                                                    std::span<Output> outputs, bool is_made_up,
                                                    const RunTerms& terms) const {
  // A step that rejects made-up data leaves its output as it was.
  for (Output& output : outputs.first(is_made_up ? outputs.size() : 0)) output.Zero();
  std::vector<double> seconds(step_count(), 1e-9);
  ABSL_RETURN_IF_ERROR(Execution::With(*this, inputs, outputs, terms, [&](Execution& execution) {
    if (accelerator == nullptr) execution.TurnOn(Side::kHost).PrepareToTime({});
    for (size_t i = 0; i < seconds.size(); ++i) {
      const absl::StatusOr<double> timed = execution.TimeStep(i);
      if (timed.ok()) seconds[i] = *timed;
      if (!timed.ok() && !(is_made_up && absl::IsInvalidArgument(timed.status())))
        return timed.status();
    }
    return absl::OkStatus();
  }));
  return seconds;
}

absl::StatusOr<std::vector<double>> Plan::TimeStepsOnZeros() const {
  std::vector<Allocation> zeros;
  std::vector<const void*> inputs;
  for (const Schedule::Buffer& buffer : schedule().buffers) {
    if (buffer.kind != Schedule::Buffer::Kind::kInput) continue;
    const int64_t bytes = buffer.Bytes(shapes);
    ABSL_ASSIGN_OR_RETURN(
        zeros.emplace_back(),
        cpu->memory().Allocate(bytes, absl::StrCat("tensor '", buffer.name, "'")));
    inputs.push_back(std::memset(zeros.back().get(), 0, bytes));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Output> outputs, AllocateOutputs(cpu->memory()));
  const StandIns stand_ins = FindStandIns();
  return TimeSteps(inputs, outputs, /*is_made_up=*/true, {.stand_ins = &stand_ins});
}

}  // namespace quern
