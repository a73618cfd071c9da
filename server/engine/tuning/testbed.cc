#include "server/engine/tuning/testbed.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "server/engine/tuning/test_data.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace quern {
namespace {

constexpr int64_t kMarginBytes = 256;
constexpr int64_t kChunkBytes = 64 << 10;
constexpr int64_t kLineBytes = 64;

int64_t SpanBytes(const Problem::Operand& tensor) {
  return tensor.layout.Span() * ElementBytes(tensor.data_type);
}

// Calls body(chunk, index) on the device's threads, where requests can interrupt it.
template <typename Body>
void ForEachChunk(Device::Turn& turn, std::byte* memory, int64_t bytes, Body body) {
  turn.ParallelFor((bytes + kChunkBytes - 1) / kChunkBytes, [&](int64_t index) {
    const int64_t begin = index * kChunkBytes;
    body(std::span(memory + begin, std::min(kChunkBytes, bytes - begin)), index);
  });
}

#if defined(__x86_64__)
__attribute__((target("clflushopt"))) void Evict(std::span<std::byte> memory) {
  const bool unordered = __builtin_cpu_supports("clflushopt");
  for (size_t i = 0; i < memory.size(); i += kLineBytes) {
    unordered ? _mm_clflushopt(&memory[i]) : _mm_clflush(&memory[i]);
  }
  _mm_mfence();
}
#elif defined(__aarch64__)
void Evict(std::span<std::byte> memory) {
  for (size_t i = 0; i < memory.size(); i += kLineBytes)
    asm volatile("dc civac, %0" ::"r"(&memory[i]));
  asm volatile("dsb ish" ::: "memory");
}
#endif

}  // namespace

absl::StatusOr<Testbed> Testbed::Create(Device& device, const Problem& problem, Priority priority,
                                        bool cold_weights) {
  for (const Problem::Operand& tensor : problem.tensors) {
    if (IsStatic(tensor.layout.shape()) && !tensor.layout.HasNegativeStride()) continue;
    return Unimplemented("trials need static shapes and forward strides");
  }
  Testbed bed(device, problem, priority, cold_weights);
  bed.output_bytes_ = SpanBytes(problem.output()) + 2 * kMarginBytes;
  ABSL_ASSIGN_OR_RETURN(bed.expected_, device.memory().Allocate(bed.output_bytes_, "a trial"));
  ABSL_ASSIGN_OR_RETURN(bed.actual_, device.memory().Allocate(bed.output_bytes_, "a trial"));
  for (size_t i = 0; i < problem.input_count; ++i) {
    const Problem::Operand& input = problem.tensors[i];
    ABSL_ASSIGN_OR_RETURN(bed.inputs_.emplace_back(),
                          device.memory().Allocate(SpanBytes(input), "a trial"));
    Device::Turn turn(device, priority);
    ForEachChunk(turn, bed.inputs_[i].get(), SpanBytes(input), [&](auto chunk, int64_t index) {
      FillRandomly(input.data_type, chunk, index * problem.input_count + i + 1);
    });
  }
  return bed;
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
    std::vector<void*> tensors(inputs_.size() + 1);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (candidate.Packs(i)) tensors[i] = inputs_[i].get();
    }
    Device::Turn turn(*device_, priority_);
    ABSL_RETURN_IF_ERROR(kernel.Pack(turn.Call(tensors.data(), fresh.get(), nullptr)));
    shared = std::move(fresh);
  }
  return Entrant{&candidate, std::move(kernel), shared.get()};
}

absl::Status Testbed::Run(const Entrant& entrant, Device::Turn& turn, std::byte* output) {
  std::vector<void*> tensors(inputs_.size() + 1);
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!entrant.candidate->Packs(i)) tensors[i] = inputs_[i].get();
  }
  tensors.back() = output + kMarginBytes;
  return entrant.kernel.Run(turn.Call(tensors.data(), entrant.packed, workspace_.get()));
}

absl::Status Testbed::RunOnCleanOutput(const Entrant& entrant, std::byte* output) {
  const auto poison = [](auto chunk, int64_t) { std::memset(chunk.data(), 0xFF, chunk.size()); };
  Device::Turn turn(*device_, priority_);
  ForEachChunk(turn, output, output_bytes_, poison);
  ForEachChunk(turn, workspace_.get(), entrant.candidate->workspace_bytes, poison);
  return Run(entrant, turn, output);
}

absl::Status Testbed::RunAsReference(const Entrant& entrant) {
  return RunOnCleanOutput(entrant, expected_.get());
}

absl::StatusOr<std::string> Testbed::Check(const Entrant& entrant) {
  ABSL_RETURN_IF_ERROR(RunOnCleanOutput(entrant, actual_.get()));
  const auto bytes = static_cast<size_t>(output_bytes_);
  return DescribeMismatch(problem_->output().data_type, {expected_.get(), bytes},
                          {actual_.get(), bytes});
}

absl::StatusOr<std::optional<double>> Testbed::Time(const Entrant& entrant) {
  using Clock = std::chrono::steady_clock;
  Device::Turn turn(*device_, priority_);
  // In a model the workers are already spinning, so give them time to wake.
  const Clock::time_point awake = Clock::now() + std::chrono::microseconds(150);
  turn.ParallelFor(device_->threads(), [](int64_t) {});
  if (cold_weights_) {
    ForEachChunk(turn, entrant.packed, entrant.candidate->packed_bytes,
                 [](auto chunk, int64_t) { Evict(chunk); });
  }
  Clock::time_point start;
  while ((start = Clock::now()) < awake) std::this_thread::yield();
  ABSL_RETURN_IF_ERROR(Run(entrant, turn, actual_.get()));
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  return turn.interrupted() ? std::nullopt : std::optional(elapsed.count());
}

}  // namespace quern
