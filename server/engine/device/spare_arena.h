#pragma once

#include "absl/synchronization/mutex.h"
#include "server/engine/device/memory.h"

namespace quern {

// Keeps the CPU's arena warm between runs, until the budget needs its memory for something else.
// Thread-safe, but only whoever has the CPU may take or return an arena.
class SpareArena {
 public:
  struct Block {
    Allocation memory;
    int64_t bytes = 0;
  };

  explicit SpareArena(MemoryBudget& budget);

  // The kept one, or a larger one in its place.
  absl::StatusOr<Block> Take(int64_t bytes);
  // Leaves the kept one to requests.
  absl::StatusOr<Block> TakeAnother(int64_t bytes);
  // Keeps the larger.
  void Return(Block block);

  // It does not wait: an arena that is in use goes when it is returned.
  void Release();

 private:
  MemoryBudget& budget_;
  // Of the kept one, also while it is in use.
  std::atomic<int64_t> bytes_ = 0;
  absl::Mutex mutex_;
  Block kept_ ABSL_GUARDED_BY(mutex_);
  bool release_on_return_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace quern
