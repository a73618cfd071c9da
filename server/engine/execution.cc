#include "server/engine/execution.h"

#include <array>
#include <utility>

#include "absl/time/clock.h"
#include "graph/ir/graph.h"

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

constexpr uint8_t kPoison = 0xFF;
constexpr absl::Duration kBetweenQuestions = absl::Milliseconds(10);

}  // namespace

absl::Status Execution::With(const Plan& plan, std::span<const void* const> inputs,
                             std::span<Output> outputs, Priority priority, Body body) {
  Execution execution(plan, inputs, outputs);
  if (plan.accelerator == nullptr) {
    // A request that interrupts it needs a second arena, and had better wait than be refused.
    if (2 * plan.memory.arena_bytes.host > plan.cpu->unused_bytes()) priority = Priority::kRequest;
    Cpu::Turn& turn = execution.cpu_turn_.emplace(*plan.cpu, priority);
    ABSL_ASSIGN_OR_RETURN(execution.arenas_.host, turn.Arena(plan.memory.arena_bytes.host));
    return body(execution);
  }
  const auto request = [&](Stream& stream, const PerSide<std::byte*>& arenas) {
    execution.stream_ = &stream;
    execution.arenas_ = arenas;
    absl::Status status = body(execution);
    execution.cpu_turn_.reset();
    return status;
  };
  return plan.accelerator->WithArenas(plan.memory.arena_bytes, request);
}

Turn& Execution::TurnOn(Side side) {
  if (side == Side::kHost)
    return cpu_turn_ ? *cpu_turn_ : cpu_turn_.emplace(*plan_.cpu, Priority::kRequest);
  cpu_turn_.reset();
  return *stream_;
}

bool Execution::IsRecordable(size_t index) const {
  return index < plan_.calls.size() && plan_.schedule.steps[index].side == Side::kAccelerator &&
         plan_.calls[index].algorithm.Is(QUERN_ALGORITHM_CAPTURABLE);
}

absl::Status Execution::RunAll(Turn::Work proceed) {
  ABSL_RETURN_IF_ERROR(proceed());
  absl::Time asked = absl::Now();
  if (plan_.poisoned) {
    for (Side side : {Side::kHost, plan_.device().side()}) {
      ABSL_RETURN_IF_ERROR(
          TurnOn(side).Fill(arenas_[side], plan_.memory.arena_bytes[side], kPoison));
    }
  }
  for (size_t begin = 0, end = 0; begin < plan_.calls.size(); begin = end) {
    if (const absl::Time now = absl::Now(); now - asked > kBetweenQuestions) {
      ABSL_RETURN_IF_ERROR(proceed());
      asked = now;
    }
    end = begin + 1;
    while (IsRecordable(begin) && IsRecordable(end)) ++end;
    const auto run = [&]() -> absl::Status {
      for (size_t i = begin; i < end; ++i) {
        ABSL_RETURN_IF_ERROR(RunStep(i));
      }
      return absl::OkStatus();
    };
    // A lone launch is no dearer than a replay.
    ABSL_RETURN_IF_ERROR(end - begin > 1 ? stream_->Repeat(plan_.identity, begin, run) : run());
  }
  return absl::OkStatus();
}

absl::Status Execution::RunStep(size_t index) {
  const Schedule::Step& step = plan_.schedule.steps[index];
  ABSL_RETURN_IF_ERROR(step.is_transfer ? Transfer(step) : CallKernel(index)).SetPrepend()
      << ErrorPrefix(step.name, step.problem.operations[0].op->name);
  return absl::OkStatus();
}

absl::StatusOr<double> Execution::TimeStep(size_t index) {
  Turn& turn = TurnOn(plan_.schedule.steps[index].side);
  ABSL_ASSIGN_OR_RETURN(const std::optional<double> seconds,
                        turn.Seconds([&] { return RunStep(index); }, IsRecordable(index)));
  // Nothing interrupts a request.
  return *seconds;
}

std::byte* Execution::Address(const Schedule::Operand& operand) const {
  const size_t index = operand.buffer;
  const Schedule::Buffer& buffer = plan_.schedule.buffers[index];
  const auto base = [&]() -> const void* {
    switch (buffer.kind) {
      case Kind::kInput:
        return inputs_[buffer.position];
      case Kind::kOutput:
        return outputs_[buffer.position].data.data();
      case Kind::kConstant:
        if (buffer.side == Side::kHost) return buffer.constant->bytes().data();
        return plan_.uploaded[index]->get();
      case Kind::kArena:
        break;
    }
    return arenas_[buffer.side] + plan_.memory.buffers[index].offset;
  };
  return static_cast<std::byte*>(const_cast<void*>(base())) + operand.offset_bytes;
}

absl::Status Execution::Transfer(const Schedule::Step& step) {
  std::byte *from = Address(step.operands[0]), *to = Address(step.operands[1]);
  const Schedule::Buffer& target = plan_.schedule.buffers[step.operands[1].buffer];
  Turn& turn = TurnOn(Side::kAccelerator);
  return target.side == Side::kHost ? turn.Download(from, target.bytes, to)
                                    : turn.Upload(to, target.bytes, from);
}

absl::Status Execution::CallKernel(size_t index) {
  const Schedule::Step& step = plan_.schedule.steps[index];
  const Plan::Call& call = plan_.calls[index];
  Turn& turn = TurnOn(step.side);
  std::array<void*, Schedule::kMaxOperands> tensors;
  for (size_t i = 0; i < step.operands.size(); ++i)
    tensors[i] = call.algorithm.Packs(i) ? nullptr : Address(step.operands[i]);
  std::byte* workspace = arenas_[step.side] + plan_.memory.workspace_offsets[index];
  if (plan_.poisoned) {
    ABSL_RETURN_IF_ERROR(Poison(index, turn, workspace));
  }

  absl::Status status;
  const auto allocate = [&](std::span<const int64_t> shape) -> void* {
    const Schedule::Buffer& buffer = plan_.schedule.buffers[step.operands.back().buffer];
    Output& output = outputs_[buffer.position];
    output.type.shape.assign(shape.begin(), shape.end());
    status = output.Allocate(plan_.cpu->memory(), buffer.name);
    return status.ok() ? output.data.data() : nullptr;
  };
  const Turn::OutputAllocator allocator = allocate;
  const absl::Status ran = call.kernel->Run(
      turn.Call(tensors.data(), call.packed ? call.packed->get() : nullptr, workspace, &allocator));
  status.Update(ran);
  return status;
}

absl::Status Execution::Poison(size_t index, Turn& turn, std::byte* workspace) const {
  ABSL_RETURN_IF_ERROR(turn.Fill(workspace, plan_.calls[index].algorithm.workspace_bytes, kPoison));
  const size_t output = plan_.schedule.steps[index].operands.back().buffer;
  const MemoryPlan::Slot& slot = plan_.memory.buffers[output];
  if (std::cmp_not_equal(slot.first_step, index) || slot.overwrites) return absl::OkStatus();
  return turn.Fill(Address({output, 0}), plan_.schedule.buffers[output].bytes, kPoison);
}

}  // namespace quern
