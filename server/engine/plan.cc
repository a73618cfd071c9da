#include "server/engine/plan.h"

#include <array>
#include <chrono>
#include <cstring>
#include <utility>

#include "graph/ir/graph.h"

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

class Execution {
 public:
  Execution(const Plan& plan, Device::Turn& turn, std::byte* arena,
            std::span<const void* const> inputs, std::span<Output> outputs)
      : plan_(plan), turn_(turn), arena_(arena), inputs_(inputs), outputs_(outputs) {}

  absl::Status RunStep(size_t index) {
    const Schedule::Step& step = plan_.schedule.steps[index];
    const Plan::Call& call = plan_.calls[index];
    std::array<void*, Schedule::kMaxOperands> tensors;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const auto& [buffer, offset_bytes] = step.operands[i];
      tensors[i] =
          call.algorithm.Packs(i) ? nullptr : static_cast<std::byte*>(Base(buffer)) + offset_bytes;
    }
    std::byte* workspace = arena_ + plan_.memory.workspace_offsets[index];
    if (plan_.poisoned) Poison(index, workspace);

    absl::Status status;
    const auto allocate = [&](std::span<const int64_t> shape) -> void* {
      const Schedule::Buffer& buffer = plan_.schedule.buffers[step.operands.back().buffer];
      Output& output = outputs_[buffer.position];
      output.type.shape.assign(shape.begin(), shape.end());
      status = output.Allocate(turn_.memory(), buffer.name);
      return status.ok() ? output.data.data() : nullptr;
    };
    const Device::Turn::OutputAllocator allocator = allocate;
    const absl::Status ran = call.kernel->Run(turn_.Call(
        tensors.data(), call.packed ? call.packed->get() : nullptr, workspace, &allocator));
    status.Update(ran);
    ABSL_RETURN_IF_ERROR(status).SetPrepend()
        << ErrorPrefix(step.name, step.problem.operations[0].op->name);
    return absl::OkStatus();
  }

 private:
  void* Base(size_t index) const {
    const Schedule::Buffer& buffer = plan_.schedule.buffers[index];
    switch (buffer.kind) {
      case Kind::kInput:
        return const_cast<void*>(inputs_[buffer.position]);
      case Kind::kOutput:
        return outputs_[buffer.position].data.data();
      case Kind::kConstant:
        return const_cast<char*>(buffer.constant->bytes().data());
      case Kind::kArena:
        break;
    }
    return arena_ + plan_.memory.buffers[index].offset;
  }

  void Poison(size_t index, std::byte* workspace) const {
    constexpr int kPoison = 0xFF;
    if (index == 0) std::memset(arena_, kPoison, plan_.memory.arena_bytes);
    std::memset(workspace, kPoison, plan_.calls[index].algorithm.workspace_bytes);
    const size_t output = plan_.schedule.steps[index].operands.back().buffer;
    const MemoryPlan::Slot& slot = plan_.memory.buffers[output];
    if (std::cmp_equal(slot.first_step, index) && !slot.overwrites) {
      std::memset(Base(output), kPoison, plan_.schedule.buffers[output].bytes);
    }
  }

  const Plan& plan_;
  Device::Turn& turn_;
  std::byte* const arena_;
  const std::span<const void* const> inputs_;
  const std::span<Output> outputs_;
};

}  // namespace

absl::Status Output::Allocate(MemoryBudget& memory, std::string_view name) {
  ABSL_RETURN_IF_ERROR(CheckShape(type.shape));
  ABSL_ASSIGN_OR_RETURN(reservation,
                        memory.Reserve(type.bytes(), absl::StrCat("tensor '", name, "'")));
  data.resize(type.bytes());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Output>> Plan::AllocateOutputs(MemoryBudget& budget) const {
  std::vector<Output> outputs(schedule.outputs.size());
  for (const Schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Kind::kOutput) continue;
    Output& output = outputs[buffer.position];
    output.type = schedule.outputs[buffer.position];
    if (IsStatic(output.type.shape)) {
      ABSL_RETURN_IF_ERROR(output.Allocate(budget, buffer.name));
    }
  }
  return outputs;
}

absl::Status Plan::Run(Device::Turn& turn, std::span<const void* const> inputs,
                       std::span<Output> outputs) const {
  ABSL_ASSIGN_OR_RETURN(std::byte* const arena, turn.Arena(memory.arena_bytes));
  Execution execution(*this, turn, arena, inputs, outputs);
  for (size_t i = 0; i < calls.size(); ++i) ABSL_RETURN_IF_ERROR(execution.RunStep(i));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Plan::Rehearse(Device& device) const {
  using Clock = std::chrono::steady_clock;
  std::vector<Allocation> zeros;
  std::vector<const void*> inputs;
  for (const Schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Kind::kInput) continue;
    ABSL_ASSIGN_OR_RETURN(
        zeros.emplace_back(),
        device.memory().Allocate(buffer.bytes, absl::StrCat("tensor '", buffer.name, "'")));
    inputs.push_back(std::memset(zeros.back().get(), 0, buffer.bytes));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Output> outputs, AllocateOutputs(device.memory()));
  std::vector<double> seconds(calls.size());
  Device::Turn turn(device, Priority::kRequest);
  ABSL_ASSIGN_OR_RETURN(std::byte* const arena, turn.Arena(memory.arena_bytes));
  Execution execution(*this, turn, arena, inputs, outputs);
  for (size_t i = 0; i < calls.size(); ++i) {
    const Clock::time_point start = Clock::now();
    const absl::Status status = execution.RunStep(i);
    seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
    if (!absl::IsInvalidArgument(status)) {
      ABSL_RETURN_IF_ERROR(status);
    }
  }
  return seconds;
}

}  // namespace quern
