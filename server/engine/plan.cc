#include "server/engine/plan.h"

#include <array>
#include <chrono>
#include <cstring>

#include "graph/ir/graph.h"

namespace quern {

using Kind = Schedule::Buffer::Kind;

absl::Status Plan::Run(Device::Turn& turn, std::span<const void* const> inputs,
                       std::span<void* const> outputs, std::span<double> step_seconds) const {
  using Clock = std::chrono::steady_clock;
  ABSL_ASSIGN_OR_RETURN(std::byte* const arena, turn.Arena(memory.arena_bytes));
  const auto base_of = [&](size_t index) -> const void* {
    const Schedule::Buffer& buffer = schedule.buffers[index];
    switch (buffer.kind) {
      case Kind::kInput:
        return inputs[buffer.position];
      case Kind::kOutput:
        return outputs[buffer.position];
      case Kind::kConstant:
        return buffer.constant->bytes().data();
      case Kind::kArena:
        break;
    }
    return arena + memory.buffers[index].offset;
  };
  std::array<void*, Schedule::kMaxOperands> tensors;
  for (size_t i = 0; i < calls.size(); ++i) {
    const Schedule::Step& step = schedule.steps[i];
    const Call& call = calls[i];
    for (size_t j = 0; j < step.operands.size(); ++j) {
      const auto& [buffer, offset_bytes] = step.operands[j];
      auto* base = static_cast<std::byte*>(const_cast<void*>(base_of(buffer)));
      tensors[j] = call.algorithm.Packs(j) ? nullptr : base + offset_bytes;
    }
    const Clock::time_point start = step_seconds.empty() ? Clock::time_point() : Clock::now();
    ABSL_RETURN_IF_ERROR(
        call.kernel.Run(turn.Call(tensors.data(), call.packed ? call.packed->get() : nullptr,
                                  arena + memory.workspace_offsets[i])))
            .SetPrepend()
        << ErrorPrefix(step.name, step.problem.operations[0].op->name);
    if (!step_seconds.empty()) {
      step_seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
    }
  }
  return absl::OkStatus();
}

absl::Status Plan::Rehearse(Device& device, std::span<double> step_seconds) const {
  std::vector<Allocation> storage;
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  for (const Schedule::Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Kind::kInput && buffer.kind != Kind::kOutput) continue;
    ABSL_ASSIGN_OR_RETURN(
        storage.emplace_back(),
        device.memory().Allocate(buffer.bytes, absl::StrCat("tensor '", buffer.name, "'")));
    std::byte* data = storage.back().get();
    std::memset(data, 0, buffer.bytes);
    buffer.kind == Kind::kInput ? inputs.push_back(data) : outputs.push_back(data);
  }
  Device::Turn turn(device, Priority::kRequest);
  return Run(turn, inputs, outputs, step_seconds);
}

}  // namespace quern
