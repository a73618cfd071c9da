#include "server/engine/tuning/testbed.h"

#include "server/engine/tuning/test_data.h"

namespace quern {
namespace {

constexpr int64_t kMarginBytes = 256;
constexpr uint8_t kPoison = 0xFF;

// From the start of its memory, so that it is no better aligned than the problem says.
int64_t LeadBytes(const Problem::Operand& tensor) {
  return tensor.alignment % Problem::kFullAlignment;
}

int64_t EndBytes(const Problem::Operand& tensor) {
  return LeadBytes(tensor) + tensor.layout.Span() * ElementBytes(tensor.data_type);
}

// Comparing all of an accelerator's output would take far longer than computing it.
constexpr int64_t kSamples = 16, kSampleBytes = 256 << 10;

}  // namespace

absl::StatusOr<Testbed> Testbed::Create(Device& device, const Problem& problem, Priority priority,
                                        bool cold_weights) {
  for (const Problem::Operand& tensor : problem.tensors) {
    if (IsStatic(tensor.layout.shape()) && !tensor.layout.HasNegativeStride()) continue;
    return Unimplemented("trials need static shapes and forward strides");
  }
  Testbed bed(device, problem, priority, cold_weights);
  const bool on_host = device.side() == Side::kHost;
  for (const Problem::Operand& output : problem.outputs()) {
    Result& result =
        bed.results_.emplace_back(output.data_type, EndBytes(output) + 2 * kMarginBytes);
    ABSL_ASSIGN_OR_RETURN(result.memory, device.memory().Allocate(result.bytes, "a trial"));
    result.compared_bytes =
        on_host ? result.bytes : std::min(result.bytes, kSamples * kSampleBytes);
    ABSL_ASSIGN_OR_RETURN(result.expected,
                          device.host_memory().Allocate(result.compared_bytes, "a trial"));
    if (on_host) continue;
    ABSL_ASSIGN_OR_RETURN(result.downloaded,
                          device.host_memory().Allocate(result.compared_bytes, "a trial"));
  }
  for (size_t i = 0; i < problem.input_count; ++i) {
    const Problem::Operand& input = problem.tensors[i];
    ABSL_ASSIGN_OR_RETURN(bed.inputs_.emplace_back(),
                          device.memory().Allocate(EndBytes(input), "a trial"));
    const auto fill = [&](std::span<std::byte> chunk, int64_t offset) {
      (input.constant ? FillLikeWeights : FillRandomly)(input.data_type, chunk, offset + i + 1);
    };
    ABSL_RETURN_IF_ERROR(device.WithTurn(priority, [&](Turn& turn) {
      return turn.Generate(bed.inputs_[i].get(), EndBytes(input), fill);
    }));
  }
  return bed;
}

std::vector<void*> Testbed::Pointers(const Candidate& candidate, bool packed) const {
  std::vector<void*> tensors(inputs_.size() + results_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (candidate.Packs(i) == packed)
      tensors[i] = inputs_[i].get() + LeadBytes(problem_->tensors[i]);
  }
  for (size_t i = 0; i < results_.size() && !packed; ++i)
    tensors[inputs_.size() + i] =
        results_[i].memory.get() + kMarginBytes + LeadBytes(problem_->outputs()[i]);
  return tensors;
}

absl::StatusOr<Testbed::Entrant> Testbed::Prepare(const Candidate& candidate) {
  MemoryBudget& memory = device_->memory();
  if (candidate.workspace_bytes > workspace_bytes_) {
    ABSL_ASSIGN_OR_RETURN(workspace_, memory.Allocate(candidate.workspace_bytes, "a trial"));
    workspace_bytes_ = candidate.workspace_bytes;
  }
  if (candidate.packed_bytes == 0) {
    ABSL_ASSIGN_OR_RETURN(Kernel kernel, device_->CreateKernel(*problem_, candidate));
    return Entrant{&candidate, std::move(kernel), nullptr};
  }
  Allocation& shared = packings_[absl::StrCat(candidate.plugin_name(), "/", candidate.packing, "/",
                                              candidate.packed_bytes)];
  Allocation fresh;
  if (!shared) {
    ABSL_ASSIGN_OR_RETURN(fresh, memory.Allocate(candidate.packed_bytes, "a trial"));
  }
  ABSL_ASSIGN_OR_RETURN(Kernel kernel, device_->CreateKernel(*problem_, candidate));
  if (fresh) {
    const std::vector<void*> tensors = Pointers(candidate, /*packed=*/true);
    ABSL_RETURN_IF_ERROR(device_->WithTurn(priority_, [&](Turn& turn) {
      return kernel.Pack(turn.Call(tensors.data(), fresh.get(), nullptr, nullptr));
    }));
    shared = std::move(fresh);
  }
  return Entrant{&candidate, std::move(kernel), shared.get()};
}

absl::Status Testbed::Run(const Entrant& entrant, Turn& turn) {
  const std::vector<void*> tensors = Pointers(*entrant.candidate, /*packed=*/false);
  return entrant.kernel.Run(turn.Call(tensors.data(), entrant.packed, workspace_.get(), nullptr));
}

absl::Status Testbed::Result::Download(Turn& turn, std::byte* copy) const {
  if (compared_bytes == bytes) return turn.Download(memory.get(), bytes, copy);
  // Evenly spread, from the very start to the very end.
  const int64_t element_bytes = ElementBytes(type);
  const int64_t last_start = (bytes - kSampleBytes) / element_bytes;
  for (int64_t i = 0; i < kSamples; ++i) {
    const std::byte* sample = memory.get() + last_start * i / (kSamples - 1) * element_bytes;
    ABSL_RETURN_IF_ERROR(turn.Download(sample, kSampleBytes, copy + i * kSampleBytes));
  }
  return absl::OkStatus();
}

absl::Status Testbed::RunOnCleanOutput(const Entrant& entrant, Allocation Result::* copy) {
  return device_->WithTurn(priority_, [&](Turn& turn) -> absl::Status {
    for (const Result& result : results_)
      ABSL_RETURN_IF_ERROR(turn.Fill(result.memory.get(), result.bytes, kPoison));
    ABSL_RETURN_IF_ERROR(turn.Fill(workspace_.get(), entrant.candidate->workspace_bytes, kPoison));
    ABSL_RETURN_IF_ERROR(Run(entrant, turn));
    for (const Result& result : results_)
      ABSL_RETURN_IF_ERROR(result.*copy ? result.Download(turn, (result.*copy).get())
                                        : absl::OkStatus());
    return absl::OkStatus();
  });
}

absl::Status Testbed::RunAsReference(const Entrant& entrant) {
  return RunOnCleanOutput(entrant, &Result::expected);
}

absl::StatusOr<std::string> Testbed::Check(const Entrant& entrant) {
  ABSL_RETURN_IF_ERROR(RunOnCleanOutput(entrant, &Result::downloaded));
  for (const Result& result : results_) {
    const auto bytes = static_cast<size_t>(result.compared_bytes);
    std::string mismatch =
        DescribeMismatch(result.type, {result.expected.get(), bytes},
                         {(result.downloaded ? result.downloaded : result.memory).get(), bytes},
                         entrant.candidate->ProductError());
    if (!mismatch.empty()) return mismatch;
  }
  if ((entrant.candidate->flags & QUERN_CANDIDATE_MAY_LOSE_NAN) == 0) return "";
  ABSL_ASSIGN_OR_RETURN(const bool keeps_nan, KeepsNan(entrant));
  return keeps_nan ? "" : "it loses NaN";
}

absl::StatusOr<bool> Testbed::KeepsNan(const Entrant& entrant) {
  const int64_t bytes = EndBytes(problem_->tensors[0]);
  ABSL_ASSIGN_OR_RETURN(Allocation other, device_->memory().Allocate(bytes, "a trial"));
  const Result& result = results_[0];
  ABSL_ASSIGN_OR_RETURN(const Allocation copy,
                        device_->host_memory().Allocate(result.compared_bytes, "a trial"));
  inputs_[0].swap(other);
  const absl::Status ran = device_->WithTurn(priority_, [&](Turn& turn) -> absl::Status {
    // These bytes are NaN in every type of float.
    ABSL_RETURN_IF_ERROR(turn.Fill(inputs_[0].get(), bytes, kPoison));
    ABSL_RETURN_IF_ERROR(turn.Fill(result.memory.get(), result.bytes, 0));
    ABSL_RETURN_IF_ERROR(Run(entrant, turn));
    return result.Download(turn, copy.get());
  });
  inputs_[0].swap(other);
  ABSL_RETURN_IF_ERROR(ran);
  return HasNan(result.type, {copy.get(), static_cast<size_t>(result.compared_bytes)});
}

absl::StatusOr<std::optional<double>> Testbed::Time(const Entrant& entrant) {
  const Candidate& candidate = *entrant.candidate;
  std::optional<double> seconds;
  ABSL_RETURN_IF_ERROR(device_->WithTurn(priority_, [&](Turn& turn) -> absl::Status {
    turn.PrepareToTime(std::span(entrant.packed, cold_weights_ ? candidate.packed_bytes : 0));
    ABSL_ASSIGN_OR_RETURN(seconds, turn.Seconds([&] { return Run(entrant, turn); },
                                                candidate.Is(QUERN_ALGORITHM_CAPTURABLE)));
    return absl::OkStatus();
  }));
  return seconds;
}

}  // namespace quern
