#pragma once

#include <chrono>

#include "server/engine/device/device.h"
#include "server/engine/device/spare_arena.h"
#include "server/engine/device/thread_pool.h"

namespace quern {

// The device that the host provides: its threads, which one turn at a time has, and its memory.
class Cpu final : public Device {
 public:
  Cpu(const Plugins& plugins, int threads, int64_t memory_limit_bytes);

  Side side() const override { return Side::kHost; }
  int threads() const override { return pool_.workers(); }
  MemoryBudget& host_memory() override { return memory(); }
  void ReleaseArenas() override;
  // As memory().Reserve, but if the arena is all that is in the way, it waits for the run that has
  // it.
  absl::StatusOr<Reservation> ReserveOrWait(int64_t bytes, std::string_view purpose);
  absl::Status WithTurn(Priority priority, absl::FunctionRef<absl::Status(Turn&)> body) override;

 private:
  friend class CpuTurn;

  ThreadPool pool_;
  Turnstile turnstile_;
  SpareArena arena_{memory()};
};

// On the thread that constructs it. Below the priority of a request, a kernel call steps aside
// between its tasks when a request arrives.
class CpuTurn final : public Turn, private ThreadPool::Preemption {
 public:
  CpuTurn(Cpu& cpu, Priority priority);
  ~CpuTurn() override;

  QuernCall Call(void* const* tensors, void* packed, void* workspace,
                 const OutputAllocator* allocator) override;
  absl::Status Generate(std::byte* memory, int64_t bytes, Producer produce) override;
  absl::Status Fill(std::byte* memory, int64_t bytes, uint8_t value) override;
  absl::Status Download(const std::byte* memory, int64_t bytes, void* to) override;
  void PrepareToTime(std::span<std::byte> cold) override;
  absl::StatusOr<std::optional<double>> Seconds(Work work, bool capturable) override;

  template <typename Task>
  void ParallelFor(int64_t count, Task task) {
    Dispatch(this, count, [](void* f, int64_t i, uint32_t) { (*static_cast<Task*>(f))(i); }, &task);
  }

  // As ThreadPool::Expect.
  void Expect(std::span<const std::byte> memory) { cpu_.pool_.Expect(memory); }

  // For the rest of the turn. Call it once.
  absl::StatusOr<std::byte*> Arena(int64_t bytes);
  // Whether it has stepped aside, which spoils a timing.
  bool interrupted() const { return interrupted_; }

 private:
  static void Dispatch(void* turn, int64_t count, QuernTask task, void* closure);
  static void* AllocateOutput(void* turn, size_t output, size_t rank, const int64_t* shape);
  void ForEachChunk(std::span<std::byte> memory, Producer body);
  bool Requested() const override;
  void Yield() override;
  void Enter();
  void Leave();

  Cpu& cpu_;
  const Priority priority_;
  std::chrono::steady_clock::time_point preemptible_from_;
  bool interrupted_ = false;
  const OutputAllocator* allocator_ = nullptr;
  SpareArena::Block arena_;
};

}  // namespace quern
