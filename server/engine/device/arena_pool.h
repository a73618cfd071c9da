#pragma once

#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/engine/device/memory.h"

namespace quern {

// Keeps the CPU's arenas warm between runs, until the budget needs their memory for something else.
// Thread-safe.
class ArenaPool {
  struct Block {
    Allocation memory;
    int64_t bytes = 0;
    // Of the pool, when it was lent.
    uint64_t era = 0;
  };

 public:
  // An arena, until it is destroyed.
  class Loan {
   public:
    Loan(ArenaPool& pool, Block block) : pool_(pool), block_(std::move(block)) {}
    Loan(Loan&&) = default;
    ~Loan() {
      if (block_.memory) pool_.Return(std::move(block_));
    }
    std::byte* get() const { return block_.memory.get(); }

   private:
    ArenaPool& pool_;
    Block block_;
  };

  explicit ArenaPool(MemoryBudget& budget);

  // The smallest kept arena that will do, or else a new one.
  absl::StatusOr<Loan> Take(int64_t bytes);
  // If only other runs' arenas are in the way, it waits up to 30 s for them.
  absl::StatusOr<Loan> TakeOrWait(int64_t bytes, const std::function<bool()>* cancelled = nullptr);
  // Whether any run has an arena now.
  bool has_loans() const;

  // Frees them all. Those that are in use go when their runs end, which it does not wait for.
  void Release();
  void KeepOnlyLargest();

 private:
  void Return(Block block);
  void MakeWay(int64_t missing_bytes);
  // Arenas that are in use go when they are returned.
  void Recall() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  MemoryBudget& budget_;
  mutable absl::Mutex mutex_;
  // From small to large.
  std::vector<Block> kept_ ABSL_GUARDED_BY(mutex_);
  int64_t lent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // Loans of this era, and those of earlier ones, which are recalled.
  int loans_ ABSL_GUARDED_BY(mutex_) = 0, recalled_loans_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t era_ ABSL_GUARDED_BY(mutex_) = 0, returns_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quern
