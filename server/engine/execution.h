#pragma once

#include "server/engine/plan.h"

namespace quern {

// One run of a plan, holding its turn on the plan's device.
class Execution {
 public:
  using Body = absl::FunctionRef<absl::Status(Execution&)>;

  // Waits for the turn. When it returns, all that `body` began has ended. An accelerator takes
  // every run as a request, since its runs overlap.
  static absl::Status With(const Plan& plan, std::span<const void* const> inputs,
                           std::span<Output> outputs, const RunTerms& terms, Body body);

  absl::Status RunAll();
  absl::Status RunStep(size_t index);
  absl::StatusOr<double> TimeStep(size_t index);

  Turn& TurnOn(Side side);
  std::byte* arena(Side side) const { return arenas_[side]; }

 private:
  Execution(const Plan& plan, std::span<const void* const> inputs, std::span<Output> outputs,
            const RunTerms& terms)
      : plan_(plan),
        inputs_(inputs),
        outputs_(outputs),
        terms_(terms),
        memory_(terms.memory ? *terms.memory : plan.cpu->memory()) {}

  absl::Status OnCpu(Body body);
  // Null while the run is on an accelerator.
  CpuTurn* cpu_turn() { return own_turn_ ? &*own_turn_ : terms_.turn; }

  // Lets idle workers fetch the packed weights of the next step that has any, and returns that
  // step.
  size_t AnnounceWeightsAfter(size_t index);
  bool IsRecordable(size_t index) const;
  // Of the buffer that an operand of a step lies in.
  std::byte* Base(size_t index, size_t operand) const;
  absl::Status Transfer(size_t index);
  absl::Status CallKernel(size_t index);
  absl::Status Poison(size_t index, Turn& turn, std::byte* workspace) const;

  const Plan& plan_;
  const std::span<const void* const> inputs_;
  const std::span<Output> outputs_;
  const RunTerms& terms_;
  MemoryBudget& memory_;
  PerSide<std::byte*> arenas_;
  Stream* stream_ = nullptr;
  // A plan for an accelerator holds the CPU only for the steps that fall back to it.
  std::optional<CpuTurn> own_turn_;
};

}  // namespace quern
