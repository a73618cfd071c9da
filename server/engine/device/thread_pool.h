#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "plugins/abi/plugin.h"

namespace quern {

// Runs one loop at a time, with the caller as worker 0. Each worker starts on its own contiguous
// share, so that successive layers find their rows in its cache, and then helps the others.
// Workers spin between loops until told to rest.
class ThreadPool {
 public:
  // Lets a loop step aside between tasks.
  class Preemption {
   public:
    virtual ~Preemption() = default;
    // Called from every worker.
    virtual bool Requested() const = 0;
    // Called on the loop's own thread while no task runs. Others may use the pool meanwhile.
    virtual void Yield() = 0;
  };

  explicit ThreadPool(int workers);
  ~ThreadPool();

  int workers() const { return static_cast<int>(shares_.size()); }

  // As QuernCall::parallel_for. Allocates only when preempted.
  void ParallelFor(int64_t count, QuernTask task, void* closure, Preemption* preemption = nullptr);
  // Memory that a later loop will read, each worker its own part. A worker with nothing to do
  // fetches the start of that part. It is never read, so it may be freed at any time.
  void Expect(std::span<const std::byte> memory) {
    expected_bytes_.store(memory.size(), std::memory_order_relaxed);
    expected_.store(memory.data(), std::memory_order_relaxed);
  }
  // The workers sleep until the next loop.
  void Rest() { resting_ = true; }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
    // Only its own worker uses these two.
    alignas(64) const std::byte* fetching = nullptr;
    size_t fetched_bytes = 0;
  };
  struct Loop {
    QuernTask task;
    void* closure;
    const Preemption* preemption;
  };

  bool FetchAhead(uint32_t worker);
  void RunShares(const Loop& loop);
  void Work(uint32_t worker);
  void Serve(uint32_t worker);

  std::vector<Share> shares_;
  Loop loop_{};
  // Odd while workers may join the loop. One that is slow to wake is never waited for.
  alignas(64) std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> resting_ = true;
  std::atomic<bool> stopping_ = false;
  std::atomic<const std::byte*> expected_ = nullptr;
  std::atomic<size_t> expected_bytes_ = 0;
  alignas(64) std::atomic<int> joined_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace quern
