#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "plugins/abi/plugin.h"

namespace quern {

// The threads that work on one run: its own, which leads, and helpers, which may come and go
// between any two tasks. Each worker starts on its own contiguous share of a loop, so that
// successive layers find their rows in its cache, and then helps the others. Helpers spin between
// loops.
class Team {
 public:
  explicit Team(int most_workers) : seats_(most_workers) {}

  // How many workers it is meant to have. With 0, the leader stops after its task.
  int size() const { return size_.load(std::memory_order_relaxed); }
  void Resize(int size) { size_.store(size, std::memory_order_relaxed); }
  // Once it is set, the loops that allow it skip their remaining tasks.
  std::atomic<bool>& abandoned() { return abandoned_; }
  // Whether some helper is inside a loop.
  bool is_helped() const { return joined_ > 0; }

  // Whether the calling thread is running a task of any team.
  static bool IsInTask();

  // The rest is for the leader, but for Help.

  struct Loop {
    int64_t count;
    QuernTask task;
    void* closure;
    bool may_skip;
  };
  // As QuernCall::parallel_for. It calls `await_cores` when it has none. It allocates nothing.
  void Run(const Loop& loop, absl::FunctionRef<void()> await_cores);

  // Memory that a later loop will read, each worker its own part. A worker with nothing to do
  // fetches the start of that part. It is never read, so it may be freed at any time.
  void Expect(std::span<const std::byte> memory) {
    expected_bytes_.store(memory.size(), std::memory_order_relaxed);
    expected_.store(memory.data(), std::memory_order_relaxed);
  }

  // Of the loops that had several tasks.
  struct Tally {
    int64_t loops = 0;
    // Spent in their tasks.
    std::chrono::nanoseconds by_leader{}, by_helpers{};
  };
  // It begins anew.
  Tally TakeTally();

  // Works on the team's loops for as long as `orders` holds this value.
  void Help(const std::atomic<uint32_t>& orders, uint32_t given);

 private:
  struct alignas(64) Seat {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
    alignas(64) std::atomic<bool> taken = false;
    // Only its own worker uses the rest while a loop is open.
    const std::byte* fetching = nullptr;
    size_t fetched_bytes = 0;
    std::chrono::nanoseconds busy{};
  };

  bool FetchAhead(uint32_t worker);
  // Returns false if it stopped with tasks left.
  template <typename Condition>
  bool Work(uint32_t worker, Condition may_go_on);

  std::vector<Seat> seats_;
  Loop loop_{};
  // How many seats have a share of the loop.
  uint32_t shares_ = 0;
  int64_t loops_ = 0;
  // Odd while helpers may join the loop. One that is slow to wake is never waited for.
  alignas(64) std::atomic<uint32_t> epoch_ = 0;
  std::atomic<int> size_ = 0;
  std::atomic<bool> abandoned_ = false;
  std::atomic<const std::byte*> expected_ = nullptr;
  std::atomic<size_t> expected_bytes_ = 0;
  alignas(64) std::atomic<int> joined_ = 0;
};

}  // namespace quern
