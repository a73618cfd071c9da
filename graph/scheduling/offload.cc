#include "graph/scheduling/offload.h"

#include <utility>

namespace quern {
namespace {

using Kind = Schedule::Buffer::Kind;

class Offloader {
 public:
  Offloader(Schedule& schedule, const Shapes& sample, const OperatorRegistry& registry)
      : schedule_(schedule),
        sample_(sample),
        copy_(registry.Find("Copy")),
        twins_(schedule.buffers.size()) {
    for (size_t i = 0; i < twins_.size(); ++i) {
      const Schedule::Buffer& buffer = schedule.buffers[i];
      if (IsGiven(i) || buffer.kind == Kind::kOutput) twins_[i].buffers[buffer.side] = i;
      twins_[i].current[buffer.side] = IsGiven(i) || buffer.extended_input;
    }
  }

  void Place() && {
    std::vector<Schedule::Step> steps = std::exchange(schedule_.steps, {});
    for (const Schedule::Step& step : steps) {
      for (size_t buffer : step.buffers) {
        if (IsGiven(buffer)) Refresh(buffer, schedule_.FormOf(step).side, &step);
      }
    }
    for (Schedule::Step& step : steps) Add(std::move(step));
    for (size_t output : schedule_.outputs)
      Refresh(output, schedule_.buffers[output].side, nullptr);
  }

 private:
  struct Twins {
    PerSide<std::optional<size_t>> buffers;
    // Neither is until something has been written.
    PerSide<bool> current;
    // Why the host ran the last step that wrote it.
    std::string host_reason;
  };

  static Side Other(Side side) { return side == Side::kHost ? Side::kAccelerator : Side::kHost; }
  Kind KindOf(size_t original) const { return schedule_.buffers[original].kind; }
  bool IsGiven(size_t original) const {
    return KindOf(original) == Kind::kInput || KindOf(original) == Kind::kKnown;
  }

  // The side that comes first takes the original.
  size_t On(size_t original, Side side) {
    PerSide<std::optional<size_t>>& buffers = twins_[original].buffers;
    if (buffers[side]) return *buffers[side];
    size_t index = original;
    if (buffers[Other(side)]) {
      Schedule::Buffer twin = schedule_.buffers[original];
      if (twin.kind != Kind::kConstant) twin.kind = Kind::kArena;
      twin.extended_input.reset();
      index = schedule_.buffers.size();
      schedule_.buffers.push_back(std::move(twin));
    }
    schedule_.buffers[index].side = side;
    return *(buffers[side] = index);
  }

  std::string WhyOnHost(const Schedule::Step& step) const {
    const Schedule::Form& form = schedule_.FormOf(step);
    return absl::StrCat("'", step.name, "' (", form.operations[0].op->name, ") ",
                        form.is_cheaper_on_host ? "takes less time on the CPU than crossing would"
                                                : "has no algorithm on the GPU");
  }

  // `reader` is null for an output.
  std::string WhyItCrosses(size_t original, Side side, const Schedule::Step* reader) const {
    if (side == Side::kHost) return reader != nullptr ? WhyOnHost(*reader) : "it is an output";
    if (!IsGiven(original)) return twins_[original].host_reason;
    return KindOf(original) == Kind::kInput ? "it is an input" : "it is worked out from the shapes";
  }

  void Refresh(size_t original, Side side, const Schedule::Step* reader) {
    PerSide<bool>& current = twins_[original].current;
    const Schedule::Buffer buffer = schedule_.buffers[original];
    if (current[side] || !current[Other(side)] || buffer.Bytes(sample_) == 0) return;
    current[side] = true;
    const Schedule::Form::Operand whole{sample_[buffer.fact].type.data_type, buffer.layout};
    schedule_.forms.push_back({.tensors = {whole, whole},
                               .input_count = 1,
                               .operations = {{copy_, {}, {0}, {1}}},
                               .side = Side::kAccelerator,
                               .is_transfer = true});
    schedule_.steps.push_back(
        {absl::StrCat(side == Side::kHost ? "download of " : "upload of ", buffer.name),
         schedule_.forms.size() - 1,
         {On(original, Other(side)), On(original, side)},
         WhyItCrosses(original, side, reader)});
  }

  void Add(Schedule::Step step) {
    const Side side = schedule_.FormOf(step).side;
    // The outputs too: the step may write only one part of a concatenation.
    for (size_t buffer : step.buffers) Refresh(buffer, side, &step);
    for (size_t output : schedule_.OutputsOf(step)) {
      twins_[output].current[side] = true;
      twins_[output].current[Other(side)] = false;
      if (side == Side::kHost) twins_[output].host_reason = WhyOnHost(step);
    }
    for (size_t& buffer : step.buffers) buffer = On(buffer, side);
    schedule_.steps.push_back(std::move(step));
  }

  Schedule& schedule_;
  const Shapes& sample_;
  const Operator* const copy_;
  // For each of the schedule's original buffers.
  std::vector<Twins> twins_;
};

}  // namespace

void Offload(Schedule& schedule, const Shapes& sample, const OperatorRegistry& registry) {
  Offloader(schedule, sample, registry).Place();
}

}  // namespace quern
