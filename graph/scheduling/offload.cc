#include "graph/scheduling/offload.h"

#include <numeric>
#include <utility>

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

class Offloader {
 public:
  Offloader(Schedule& schedule, const OperatorRegistry& registry)
      : schedule_(schedule), copy_(registry.Find("Copy")), twins_(schedule.buffers.size()) {
    for (size_t i = 0; i < twins_.size(); ++i) {
      const Kind kind = schedule.buffers[i].kind;
      if (kind == Kind::kInput || kind == Kind::kOutput) twins_[i].buffers.host = i;
      twins_[i].current.host = kind == Kind::kInput;
    }
  }

  void Place(std::span<const Side> sides) && {
    std::vector<Schedule::Step> steps = std::exchange(schedule_.steps, {});
    for (size_t i = 0; i < steps.size(); ++i) {
      for (const Schedule::Operand& operand : steps[i].operands) {
        if (KindOf(operand.buffer) == Kind::kInput) Refresh(operand.buffer, sides[i]);
      }
    }
    for (size_t i = 0; i < steps.size(); ++i) Add(std::move(steps[i]), sides[i]);
    for (size_t i = 0; i < twins_.size(); ++i) {
      if (KindOf(i) == Kind::kOutput) Refresh(i, Side::kHost);
    }
  }

 private:
  struct Twins {
    PerSide<std::optional<size_t>> buffers;
    // Neither is until something has been written.
    PerSide<bool> current;
  };

  static Side Other(Side side) { return side == Side::kHost ? Side::kAccelerator : Side::kHost; }
  Kind KindOf(size_t original) const { return schedule_.buffers[original].kind; }

  // The side that comes first takes the original.
  size_t On(size_t original, Side side) {
    PerSide<std::optional<size_t>>& buffers = twins_[original].buffers;
    if (buffers[side]) return *buffers[side];
    size_t index = original;
    if (buffers[Other(side)]) {
      Schedule::Buffer twin = schedule_.buffers[original];
      if (twin.kind != Kind::kConstant) twin.kind = Kind::kArena;
      index = schedule_.buffers.size();
      schedule_.buffers.push_back(std::move(twin));
    }
    schedule_.buffers[index].side = side;
    return *(buffers[side] = index);
  }

  void Refresh(size_t original, Side side) {
    PerSide<bool>& current = twins_[original].current;
    const int64_t bytes = schedule_.buffers[original].bytes;
    if (current[side] || !current[Other(side)] || bytes == 0) return;
    current[side] = true;
    const Problem::Operand whole{DataType::kUint8, Layout::Dense({bytes})};
    schedule_.steps.push_back(
        {.name = absl::StrCat(side == Side::kHost ? "download of " : "upload of ",
                              schedule_.buffers[original].name),
         .problem = {{whole, whole}, 1, {{copy_, {}, {0}, 1}}},
         .operands = {{On(original, Other(side)), 0}, {On(original, side), 0}},
         .side = Side::kAccelerator,
         .is_transfer = true});
  }

  void Add(Schedule::Step step, Side side) {
    // The output too: the step may write only one part of a concatenation.
    for (const Schedule::Operand& operand : step.operands) Refresh(operand.buffer, side);
    PerSide<bool>& written = twins_[step.operands.back().buffer].current;
    written[side] = true;
    written[Other(side)] = false;
    step.side = side;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      Schedule::Operand& operand = step.operands[i];
      operand.buffer = On(operand.buffer, side);
      if (side == Side::kAccelerator)
        step.problem.tensors[i].alignment = std::gcd(operand.offset_bytes, Problem::kFullAlignment);
    }
    schedule_.steps.push_back(std::move(step));
  }

  Schedule& schedule_;
  const Operator* const copy_;
  // For each of the schedule's original buffers.
  std::vector<Twins> twins_;
};

}  // namespace

void Offload(Schedule& schedule, std::span<const Side> sides, const OperatorRegistry& registry) {
  Offloader(schedule, registry).Place(sides);
}

}  // namespace quern
