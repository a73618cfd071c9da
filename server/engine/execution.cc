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

absl::Status Execution::OnCpu(Body body) {
  ArenaPool& pool = plan_.cpu->arenas();
  const int64_t bytes = plan_.memory.arena_bytes().host;
  const absl::StatusOr<ArenaPool::Loan> arena =
      terms_.turn ? pool.Take(bytes) : pool.TakeOrWait(bytes, terms_.priority.cancelled);
  if (absl::IsCancelled(arena.status())) return arena.status();
  if (!arena.ok())
    return terms_.memory ? memory_.Refusal(bytes, "the activations") : arena.status();
  const Reservation borrowed = memory_.Borrow(bytes);
  arenas_.host = arena->get();
  if (terms_.turn == nullptr) own_turn_.emplace(*plan_.cpu, terms_.priority);
  return body(*this);
}

absl::Status Execution::With(const Plan& plan, std::span<const void* const> inputs,
                             std::span<Output> outputs, const RunTerms& terms, Body body) {
  Execution execution(plan, inputs, outputs, terms);
  if (plan.accelerator == nullptr) return execution.OnCpu(body);
  const auto request = [&](Stream& stream, const PerSide<std::byte*>& arenas) {
    execution.stream_ = &stream;
    execution.arenas_ = arenas;
    absl::Status status = body(execution);
    execution.own_turn_.reset();
    return status;
  };
  return plan.accelerator->WithArenas(
      terms.stand_ins ? terms.stand_ins->arena_bytes : plan.memory.arena_bytes(), request);
}

Turn& Execution::TurnOn(Side side) {
  if (side == Side::kHost)
    return cpu_turn() ? *cpu_turn()
                      : own_turn_.emplace(*plan_.cpu,
                                          Priority(Priority::kRequest, terms_.priority.cancelled));
  own_turn_.reset();
  return *stream_;
}

bool Execution::IsRecordable(size_t index) const {
  return index < plan_.step_count() && plan_.FormAt(index).side == Side::kAccelerator &&
         plan_.CallAt(index).algorithm.Is(QUERN_ALGORITHM_CAPTURABLE);
}

size_t Execution::AnnounceWeightsAfter(size_t index) {
  for (++index; index < plan_.step_count(); ++index) {
    const Schedule::Form& form = plan_.FormAt(index);
    if (form.side != Side::kHost || form.is_transfer) break;
    if (const SharedWeights& packed = plan_.WeightsAt(index).packed) {
      cpu_turn()->Expect(std::span(packed->data, plan_.CallAt(index).algorithm.packed_bytes));
      break;
    }
  }
  return index;
}

absl::Status Execution::RunAll() {
  ABSL_RETURN_IF_ERROR(terms_.proceed());
  absl::Time asked = absl::Now();
  if (plan_.poisoned) {
    for (Side side : {Side::kHost, plan_.device().side()}) {
      ABSL_RETURN_IF_ERROR(
          TurnOn(side).Fill(arenas_[side], plan_.memory.arena_bytes()[side], kPoison));
    }
  }
  // A replay would use the addresses of another sequence's caches.
  const bool has_residents =
      plan_.accelerator != nullptr &&
      std::ranges::any_of(plan_.schedule().buffers, &Schedule::Buffer::is_resident);
  for (size_t begin = 0, end = 0, next_packed = 0; begin < plan_.step_count(); begin = end) {
    if (const absl::Time now = absl::Now(); now - asked > kBetweenQuestions) {
      ABSL_RETURN_IF_ERROR(terms_.proceed());
      asked = now;
    }
    if (cpu_turn() && begin >= next_packed) next_packed = AnnounceWeightsAfter(begin);
    end = begin + 1;
    while (IsRecordable(begin) && IsRecordable(end)) ++end;
    const auto run = [&]() -> absl::Status {
      for (size_t i = begin; i < end; ++i) {
        ABSL_RETURN_IF_ERROR(RunStep(i));
      }
      return absl::OkStatus();
    };
    // A lone launch is no dearer than a replay.
    ABSL_RETURN_IF_ERROR(
        end - begin > 1 && !has_residents ? stream_->Repeat(plan_.identity, begin, run) : run());
  }
  return absl::OkStatus();
}

absl::Status Execution::RunStep(size_t index) {
  const Schedule::Form& form = plan_.FormAt(index);
  ABSL_RETURN_IF_ERROR(form.is_transfer ? Transfer(index) : CallKernel(index)).SetPrepend()
      << ErrorPrefix(plan_.StepAt(index).name, form.operations[0].op->name);
  return absl::OkStatus();
}

absl::StatusOr<double> Execution::TimeStep(size_t index) {
  Turn& turn = TurnOn(plan_.FormAt(index).side);
  ABSL_ASSIGN_OR_RETURN(const std::optional<double> seconds,
                        turn.Seconds([&] { return RunStep(index); }, IsRecordable(index)));
  // A request is always timed.
  return *seconds;
}

std::byte* Execution::Base(size_t index, size_t operand) const {
  const size_t number = plan_.StepAt(index).buffers[operand];
  const Schedule::Buffer& buffer = plan_.schedule().buffers[number];
  if (terms_.stand_ins != nullptr && buffer.is_resident())
    return arenas_.accelerator + terms_.stand_ins->offsets.at(number);
  const auto base = [&]() -> const void* {
    switch (buffer.kind) {
      case Kind::kInput:
        return inputs_[buffer.position];
      case Kind::kOutput:
        return outputs_[buffer.position].bytes().data();
      case Kind::kKnown:
        return plan_.shapes[buffer.fact].constant->bytes().data();
      case Kind::kConstant:
        if (const SharedWeights& resident = plan_.WeightsAt(index).plain[operand])
          return resident->data;
        return buffer.constant->bytes().data();
      case Kind::kArena:
        break;
    }
    return arenas_[buffer.side] + plan_.memory.BufferOffset(number);
  };
  return static_cast<std::byte*>(const_cast<void*>(base()));
}

absl::Status Execution::Transfer(size_t index) {
  std::byte *from = Base(index, 0), *to = Base(index, 1);
  const Schedule::Buffer& target = plan_.schedule().buffers[plan_.StepAt(index).buffers[1]];
  const int64_t bytes = target.Bytes(plan_.shapes);
  Turn& turn = TurnOn(Side::kAccelerator);
  return target.side == Side::kHost ? turn.Download(from, bytes, to) : turn.Upload(to, bytes, from);
}

absl::Status Execution::CallKernel(size_t index) {
  const Schedule& schedule = plan_.schedule();
  const Schedule::Step& step = schedule.steps[index];
  const Side side = schedule.FormOf(step).side;
  const Call& call = plan_.CallAt(index);
  Turn& turn = TurnOn(side);
  std::array<void*, Problem::kMaxOperands> tensors;
  for (size_t i = 0; i < step.buffers.size(); ++i)
    tensors[i] = call.algorithm.Packs(i)
                     ? nullptr
                     : Base(index, i) + schedule.OffsetBytes(step, i, plan_.shapes);
  std::byte* workspace = arenas_[side] + plan_.memory.WorkspaceOffset(index);
  if (plan_.poisoned) {
    ABSL_RETURN_IF_ERROR(Poison(index, turn, workspace));
  }

  absl::Status status;
  const auto allocate = [&](std::span<const int64_t> shape) -> void* {
    const Schedule::Buffer& buffer = schedule.buffers[step.buffers.back()];
    Output& output = outputs_[buffer.position];
    output.type.shape.assign(shape.begin(), shape.end());
    status = output.Allocate(memory_, buffer.name);
    return status.ok() ? output.data.data() : nullptr;
  };
  const Turn::OutputAllocator allocator = allocate;
  const SharedWeights& packed = plan_.WeightsAt(index).packed;
  const absl::Status ran = call.kernel->Run(
      turn.Call(tensors.data(), packed ? packed->data : call.tables.get(), workspace, &allocator));
  status.Update(ran);
  return status;
}

absl::Status Execution::Poison(size_t index, Turn& turn, std::byte* workspace) const {
  ABSL_RETURN_IF_ERROR(
      turn.Fill(workspace, plan_.CallAt(index).algorithm.workspace_bytes, kPoison));
  const std::vector<size_t>& buffers = plan_.StepAt(index).buffers;
  for (size_t i = plan_.FormAt(index).input_count; i < buffers.size(); ++i) {
    const MemoryPlan::Life& life = plan_.memory.LifeOf(buffers[i]);
    const Schedule::Buffer& buffer = plan_.schedule().buffers[buffers[i]];
    if (std::cmp_not_equal(life.first_step, index) || life.overwrites || buffer.extended_input)
      continue;
    ABSL_RETURN_IF_ERROR(turn.Fill(Base(index, i), buffer.Bytes(plan_.shapes), kPoison));
  }
  return absl::OkStatus();
}

}  // namespace quern
