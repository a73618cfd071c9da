#include "graph/memory/memory_plan.h"

#include <optional>

#include "graph/memory/arena_planner.h"

namespace quern {
namespace {

using Slot = MemoryPlan::Slot;

std::vector<Slot> FindLifetimes(const Schedule& schedule) {
  std::vector<Slot> slots(schedule.buffers.size());
  for (int64_t step = 0; step < std::ssize(schedule.steps); ++step) {
    for (const Schedule::Operand& operand : schedule.steps[step].operands) {
      Slot& slot = slots[operand.buffer];
      if (slot.first_step < 0) slot.first_step = step;
      slot.last_step = step;
    }
  }
  return slots;
}

bool InArena(const Schedule& schedule, size_t buffer) {
  return schedule.buffers[buffer].kind == Schedule::Buffer::Kind::kArena;
}

// A buffer that dies in this step and whose memory the step's output can take over.
std::optional<size_t> FindOverwritable(const Schedule& schedule, const std::vector<Slot>& slots,
                                       int64_t index, uint64_t overwritable_inputs) {
  const Schedule::Step& step = schedule.steps[index];
  const Problem::Operand& result = step.problem.output();
  const size_t output = step.operands.back().buffer;
  const int64_t bytes = schedule.buffers[output].bytes;
  const bool fills_buffer = TensorType{result.data_type, result.layout.shape()}.bytes() == bytes;
  if (!InArena(schedule, output) || !fills_buffer) return {};
  const auto may_overwrite = [&](size_t i) {
    const Problem::Operand& input = step.problem.tensors[i];
    return i < Schedule::kMaxOperands && (overwritable_inputs >> i & 1) != 0 &&
           input.layout == result.layout &&
           ElementBytes(input.data_type) == ElementBytes(result.data_type);
  };
  for (size_t i = 0; i < step.problem.input_count; ++i) {
    const size_t buffer = step.operands[i].buffer;
    bool safe = InArena(schedule, buffer) && slots[buffer].last_step == index &&
                schedule.buffers[buffer].bytes == bytes;
    // Every read of that buffer must be of the element about to be written.
    for (size_t j = 0; j < step.problem.input_count && safe; ++j) {
      safe = step.operands[j].buffer != buffer || may_overwrite(j);
    }
    if (safe) return buffer;
  }
  return {};
}

void PlanSide(const Schedule& schedule, std::span<const StepMemory> steps, bool reuse, Side side,
              MemoryPlan& plan) {
  std::vector<Block> blocks;
  std::vector<std::optional<size_t>> buffer_blocks(schedule.buffers.size());
  std::vector<std::optional<size_t>> workspace_blocks(steps.size());
  for (int64_t step = 0; step < std::ssize(steps); ++step) {
    const size_t output = schedule.steps[step].operands.back().buffer;
    if (schedule.buffers[output].side != side) continue;
    if (steps[step].workspace_bytes > 0) {
      workspace_blocks[step] = blocks.size();
      blocks.push_back({steps[step].workspace_bytes, step, step});
    }
    if (!InArena(schedule, output) || buffer_blocks[output]) continue;
    const int64_t last_step = plan.buffers[output].last_step;
    std::optional<size_t>& overwritten = plan.buffers[output].overwrites;
    if (reuse)
      overwritten = FindOverwritable(schedule, plan.buffers, step, steps[step].overwritable_inputs);
    if (overwritten) {
      buffer_blocks[output] = buffer_blocks[*overwritten];
      blocks[*buffer_blocks[output]].last_step = last_step;
    } else {
      buffer_blocks[output] = blocks.size();
      blocks.push_back({schedule.buffers[output].bytes, step, last_step});
    }
  }
  if (blocks.empty()) return;

  if (!reuse) {
    for (Block& block : blocks) block.last_step = std::ssize(steps);
  }
  const ArenaLayout layout = PlanArena(blocks);
  for (size_t i = 0; i < buffer_blocks.size(); ++i) {
    if (buffer_blocks[i]) plan.buffers[i].offset = layout.offsets[*buffer_blocks[i]];
  }
  for (size_t i = 0; i < workspace_blocks.size(); ++i) {
    if (workspace_blocks[i]) plan.workspace_offsets[i] = layout.offsets[*workspace_blocks[i]];
  }
  plan.arena_bytes[side] = layout.bytes;
  plan.lower_bound_bytes[side] = layout.lower_bound_bytes;
}

}  // namespace

MemoryPlan PlanMemory(const Schedule& schedule, std::span<const StepMemory> steps, bool reuse) {
  MemoryPlan plan{.buffers = FindLifetimes(schedule),
                  .workspace_offsets = std::vector<int64_t>(steps.size())};
  for (Side side : {Side::kHost, Side::kAccelerator}) PlanSide(schedule, steps, reuse, side, plan);
  return plan;
}

}  // namespace quern
