#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "graph/ir/problem.h"
#include "server/engine/device/memory.h"
#include "server/engine/device/plugin.h"
#include "server/engine/device/thread_pool.h"
#include "server/engine/device/turnstile.h"

namespace quern {

// The CPU with the plugins that compete on it, its threads and its memory. Thread-safe.
class Device {
 public:
  Device(std::vector<std::unique_ptr<Plugin>> plugins, int threads, int64_t memory_limit_bytes);

  std::string_view name() const { return QUERN_DEVICE_KIND_CPU; }
  const std::string& description() const { return description_; }
  // Everything that timings depend on besides the problem.
  std::string Environment() const;
  std::span<const std::unique_ptr<Plugin>> plugins() const { return plugins_; }
  int threads() const { return pool_.workers(); }
  MemoryBudget& memory() { return memory_; }
  // What the budget has left for a plan, which can reuse the arena that is being kept.
  int64_t AvailableBytes() const {
    return memory_.limit_bytes() - memory_.used_bytes() + arena_bytes_;
  }
  // Gives the kept arena back. Waits for a turn.
  void ReleaseArena();

  // Listing can be slow, and the heuristic looks no further than the plugin with the reference.
  enum class Listing { kAll, kUpToReference };
  std::vector<Candidate> ListCandidates(const Problem& problem,
                                        Listing listing = Listing::kAll) const;
  absl::StatusOr<Kernel> CreateKernel(const Problem& problem, const Candidate& candidate) const;

  // The sole use of the device, on the thread that constructs it. Below the priority of a request,
  // a kernel call steps aside between its tasks when a request arrives.
  class Turn : private ThreadPool::Preemption {
   public:
    Turn(Device& device, Priority priority);
    ~Turn() override;
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    // Returns memory for an output of this shape, or null.
    using OutputAllocator = absl::FunctionRef<void*(std::span<const int64_t>)>;
    // Valid until the next.
    QuernCall Call(void* const* tensors, void* packed, void* workspace,
                   const OutputAllocator* allocator = nullptr);
    MemoryBudget& memory() { return device_.memory_; }
    template <typename Task>
    void ParallelFor(int64_t count, Task task) {
      Dispatch(
          this, count, [](void* f, int64_t i, uint32_t) { (*static_cast<Task*>(f))(i); }, &task);
    }

    // Memory that is kept warm from one request's turn to the next. Only for such turns.
    absl::StatusOr<std::byte*> Arena(int64_t bytes);
    // Whether it has stepped aside, which spoils a timing.
    bool interrupted() const { return interrupted_; }

   private:
    static void Dispatch(void* turn, int64_t count, QuernTask task, void* closure);
    static void* AllocateOutput(void* turn, size_t output, size_t rank, const int64_t* shape);
    bool Requested() const override;
    void Yield() override;
    void Enter();
    void Leave();

    Device& device_;
    const Priority priority_;
    const FlushDenormals flush_;
    std::chrono::steady_clock::time_point preemptible_from_;
    bool interrupted_ = false;
    const OutputAllocator* allocator_ = nullptr;
  };

 private:
  const std::vector<std::unique_ptr<Plugin>> plugins_;
  const std::string description_;
  MemoryBudget memory_;
  ThreadPool pool_;
  Turnstile turnstile_;
  // Changed only during a request's turn.
  Allocation arena_;
  std::atomic<int64_t> arena_bytes_ = 0;
};

}  // namespace quern
