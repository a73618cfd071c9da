#include "server/engine/cross_check.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/cord.h"
#include "graph/ir/graph.h"
#include "server/engine/cpu_reference.h"
#include "server/engine/discrepancies.h"
#include "server/engine/execution.h"
#include "server/engine/system/files.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

constexpr std::string_view kDisagreementPayload = "quern/disagreement",
                           kFailurePayload = "quern/failure";

// In [-1, 1). It depends only on its arguments, so operands that overlap agree on their elements.
double Noise(uint64_t stream, int64_t index) {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15U;
  uint64_t bits = ((stream + 1) << 40) + static_cast<uint64_t>(index);
  for (int round = 0; round < 3; ++round) bits = (bits ^ bits >> 29) * kOdd;
  return static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63;
}

enum class Sample {
  // Wide enough to reach the bends of activations.
  kSigned,
  // Within the domains of roots, logarithms and small indices.
  kPositive,
  // For a step that rejects the others.
  kZeros,
};

double Draw(Sample sample, DataType type, double noise) {
  if (sample == Sample::kZeros) return 0;
  if (type == DataType::kBool) return noise < 0 ? 0 : 1;
  if (sample == Sample::kPositive) return IsFloat(type) ? std::abs(noise) : noise < 0 ? 1 : 2;
  if (IsFloat(type)) return 4 * noise;
  return std::floor(128 * noise) + (Holds(type.storage(), -1) ? 0 : 128);
}

class StepCheck {
 public:
  StepCheck(const Plan& plan, size_t index, Priority priority)
      : plan_(plan),
        stand_ins_(plan.FindStandIns(index)),
        index_(index),
        step_(plan.StepAt(index)),
        problem_(plan.CallAt(index).problem),
        priority_(priority),
        tolerance_(RoundingTolerance(
            problem_, plan.CallAt(index).algorithm.Is(QUERN_ALGORITHM_REDUCED_PRECISION))) {}

  absl::Status Run() const {
    // A large step has elements enough for one sample to reach all that it does.
    constexpr double kMaxFlopsForTwoSamples = 1e7;
    int compared = 0;
    absl::Status rejection;
    for (Sample sample : {Sample::kSigned, Sample::kPositive, Sample::kZeros}) {
      if (compared > 0 && (sample == Sample::kZeros || problem_.Flops() > kMaxFlopsForTwoSamples))
        break;
      ABSL_ASSIGN_OR_RETURN(const std::vector<HostTensor> inputs, MakeInputs(sample));
      const absl::StatusOr<HostTensor> expected = OnCpu(inputs);
      if (absl::IsInvalidArgument(expected.status()) || absl::IsUnimplemented(expected.status())) {
        rejection = expected.status();
        continue;
      }
      ABSL_RETURN_IF_ERROR(expected.status());
      ABSL_RETURN_IF_ERROR(Compare(inputs, *expected));
      ++compared;
    }
    for (size_t i = 0; i < problem_.input_count; ++i) {
      if (ConstantAt(i)) ConstantAt(i)->storage().PageOut();
    }
    if (compared == 0) {
      LogWarning(absl::StrCat(Prefix(), "cannot be checked on ", plan_.accelerator->name(), ": ",
                              rejection.message()));
    }
    return absl::OkStatus();
  }

 private:
  // A stretch of the accelerator's arena around the output, before and after the step.
  struct Watched {
    int64_t begin, end;
    Allocation before, after;
  };

  MemoryBudget& memory() const { return plan_.cpu->memory(); }
  std::string Prefix() const { return ErrorPrefix(step_.name, problem_.operations[0].op->name); }

  const std::optional<Tensor>& ConstantAt(size_t operand) const {
    return plan_.schedule().buffers[step_.buffers[operand]].constant;
  }

  // In bytes, of the element at this offset of an operand that is no constant.
  int64_t PlaceInArena(size_t operand, int64_t offset) const {
    const size_t buffer = step_.buffers[operand];
    const int64_t offset_bytes = plan_.schedule().OffsetBytes(step_, operand, plan_.shapes);
    const auto stand_in = stand_ins_.offsets.find(buffer);
    return (stand_in != stand_ins_.offsets.end() ? stand_in->second
                                                 : plan_.memory.BufferOffset(buffer)) +
           offset_bytes + offset * ElementBytes(problem_.tensors[operand].data_type);
  }

  absl::Status Disagreement(std::string_view how) const {
    absl::Status status = absl::FailedPreconditionError(
        absl::StrCat(Prefix(), plan_.accelerator->name(), " disagrees with the CPU: with ",
                     plan_.CallAt(index_).algorithm.id, ", ", how));
    status.SetPayload(kDisagreementPayload, absl::Cord());
    return status;
  }

  absl::StatusOr<HostTensor> OnCpu(const std::vector<HostTensor>& inputs) const {
    return ComputeOnCpu(*plan_.cpu, priority_, problem_, inputs);
  }

  absl::StatusOr<std::vector<HostTensor>> MakeInputs(Sample sample) const {
    std::vector<HostTensor> inputs;
    for (size_t i = 0; i < problem_.input_count; ++i) {
      const DataType type = problem_.tensors[i].data_type;
      const Layout& layout = problem_.tensors[i].layout;
      const size_t buffer = step_.buffers[i];
      const int64_t offset_bytes = plan_.schedule().OffsetBytes(step_, i, plan_.shapes);
      if (const std::optional<Tensor>& constant = ConstantAt(i)) {
        inputs.emplace_back(type, layout, constant->bytes().data() + offset_bytes);
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const HostTensor input, HostTensor::Allocate(memory(), type, layout));
      const int64_t first = offset_bytes / ElementBytes(type);
      for (auto [at, end] = input.range(); at < end; ++at)
        input.Set(at, Draw(sample, type, Noise(buffer, first + at)));
      inputs.push_back(input);
    }
    return inputs;
  }

  // Each float by up to the tolerance. An odd round goes the opposite way to the one before it, so
  // that one of the two crosses whatever threshold is near.
  absl::StatusOr<std::vector<HostTensor>> Moved(std::vector<HostTensor> inputs,
                                                size_t round) const {
    const double reach = round % 2 == 0 ? tolerance_ : -tolerance_;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const HostTensor input = inputs[i];
      if (!IsFloat(input.type())) continue;
      ABSL_ASSIGN_OR_RETURN(inputs[i],
                            HostTensor::Allocate(memory(), input.type(), input.layout()));
      const uint64_t stream = plan_.schedule().buffers.size() + round / 2 * inputs.size() + i;
      const double least_size = ConstantAt(i) ? 0 : 1;
      for (auto [at, end] = input.range(); at < end; ++at) {
        const double value = input.Get(at);
        const double size = std::isfinite(value) ? std::abs(value) + least_size : 0;
        inputs[i].Set(at, value + reach * size * Noise(stream, at));
      }
    }
    return inputs;
  }

  absl::StatusOr<Watched> OnAccelerator(const std::vector<HostTensor>& inputs) const {
    constexpr int64_t kMarginBytes = 256;
    constexpr uint8_t kUnwritten = 0xFF;
    const size_t output = problem_.input_count;
    const auto [first, last] = HostTensor::Range::Of(problem_.output().layout);
    Watched watched{
        std::max<int64_t>(PlaceInArena(output, first) - kMarginBytes, 0),
        std::min(PlaceInArena(output, last) + kMarginBytes, stand_ins_.arena_bytes.accelerator)};
    const int64_t bytes = watched.end - watched.begin;
    ABSL_ASSIGN_OR_RETURN(watched.before, memory().Allocate(bytes, "a check on the CPU"));
    ABSL_ASSIGN_OR_RETURN(watched.after, memory().Allocate(bytes, "a check on the CPU"));
    const auto run = [&](Execution& execution) -> absl::Status {
      Turn& turn = execution.TurnOn(Side::kAccelerator);
      std::byte* arena = execution.arena(Side::kAccelerator);
      ABSL_RETURN_IF_ERROR(turn.Fill(arena + watched.begin, bytes, kUnwritten));
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (ConstantAt(i)) continue;
        const auto [begin, end] = inputs[i].range();
        ABSL_RETURN_IF_ERROR(turn.Upload(arena + PlaceInArena(i, begin),
                                         PlaceInArena(i, end) - PlaceInArena(i, begin),
                                         inputs[i].Address(begin)));
      }
      ABSL_RETURN_IF_ERROR(turn.Download(arena + watched.begin, bytes, watched.before.get()));
      ABSL_RETURN_IF_ERROR(execution.RunStep(index_));
      return turn.Download(arena + watched.begin, bytes, watched.after.get());
    };
    absl::Status ran = Execution::With(plan_, {}, {}, {.stand_ins = &stand_ins_}, run);
    if (ran.ok()) return watched;
    if (absl::IsResourceExhausted(ran) || !plan_.accelerator->health().status().ok()) return ran;
    plan_.accelerator->Disqualify(problem_, plan_.CallAt(index_).algorithm.id, ran.message());
    absl::Status failure = Disagreement(absl::StrCat("it fails: ", ran.message()));
    failure.SetPayload(kFailurePayload, absl::Cord());
    return failure;
  }

  // Whether only the output and the workspace have changed. It spoils `before`.
  bool WroteOnlyItsOwn(const Watched& watched, const HostTensor& output) const {
    const auto excuse = [&](int64_t place, int64_t bytes) {
      const int64_t begin = std::max(place, watched.begin) - watched.begin;
      const int64_t end = std::min(place + bytes, watched.end) - watched.begin;
      if (begin < end)
        std::memcpy(watched.before.get() + begin, watched.after.get() + begin, end - begin);
    };
    excuse(plan_.memory.WorkspaceOffset(index_), plan_.CallAt(index_).algorithm.workspace_bytes);
    const int64_t first = PlaceInArena(problem_.input_count, 0), size = ElementBytes(output.type());
    output.ForEachOffset([&](int64_t offset) { excuse(first + offset * size, size); });
    return std::memcmp(watched.before.get(), watched.after.get(), watched.end - watched.begin) == 0;
  }

  absl::Status Compare(const std::vector<HostTensor>& inputs, const HostTensor& expected) const {
    constexpr size_t kMaxRounds = 16;
    ABSL_ASSIGN_OR_RETURN(const Watched watched, OnAccelerator(inputs));
    const HostTensor actual(
        problem_.output().data_type, problem_.output().layout,
        watched.after.get() + (PlaceInArena(problem_.input_count, 0) - watched.begin));
    Discrepancies discrepancies(expected, actual, tolerance_);
    for (size_t round = 0; round < kMaxRounds && !discrepancies.empty(); ++round) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<HostTensor> moved, Moved(inputs, round));
      const absl::StatusOr<HostTensor> other = OnCpu(moved);
      if (absl::IsInvalidArgument(other.status())) continue;
      ABSL_RETURN_IF_ERROR(other.status());
      discrepancies.Excuse(*other);
    }
    if (!discrepancies.empty()) return Disagreement(discrepancies.ToString());
    if (!WroteOnlyItsOwn(watched, actual)) return Disagreement("it writes outside its output");
    return absl::OkStatus();
  }

  const Plan& plan_;
  const StandIns stand_ins_;
  const size_t index_;
  const Schedule::Step& step_;
  const Problem& problem_;
  const Priority priority_;
  const double tolerance_;
};

}  // namespace

bool CrossCheck::HasPassed(uint64_t step) const {
  const absl::MutexLock lock(mutex_);
  return passed_.contains(step);
}

void CrossCheck::NotePassed(uint64_t step) {
  // Shapes may never stop changing, and forgetting costs only time.
  constexpr size_t kMaxRemembered = 200'000;
  const absl::MutexLock lock(mutex_);
  if (passed_.size() >= kMaxRemembered) passed_.clear();
  passed_.insert(step);
}

absl::Status CrossCheck::Check(const Plan& plan, Priority priority,
                               const std::function<bool()>& cancelled) {
  if (plan.accelerator == nullptr) return absl::OkStatus();
  const bool has_caches = !plan.FindStandIns().offsets.empty();
  for (size_t i = 0; i < plan.step_count(); ++i) {
    if (plan.FormAt(i).side == Side::kHost || plan.FormAt(i).is_transfer) continue;
    const Call& call = plan.CallAt(i);
    // A cache that grows gives each token a new shape, and checking them all would take longer
    // than generating on the CPU.
    const uint64_t identity =
        Checksum(absl::StrCat(plan.StepAt(i).name, "\n", call.algorithm.id, "\n",
                              has_caches ? call.problem.ClassToString() : call.problem.ToString()));
    if (HasPassed(identity)) continue;
    if (cancelled()) return absl::CancelledError("cancelled");
    ABSL_RETURN_IF_ERROR(StepCheck(plan, i, priority).Run());
    NotePassed(identity);
  }
  return absl::OkStatus();
}

bool HasDisqualified(const absl::Status& status) {
  return status.GetPayload(kFailurePayload).has_value();
}

bool IsDisagreement(const absl::Status& status) {
  return status.GetPayload(kDisagreementPayload).has_value();
}

}  // namespace quern
