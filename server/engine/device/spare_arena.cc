#include "server/engine/device/spare_arena.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace quern {

SpareArena::SpareArena(MemoryBudget& budget) : budget_(budget) {
  budget.OnShortage([this](int64_t missing_bytes) {
    if (missing_bytes <= bytes_) Release();
  });
}

absl::StatusOr<SpareArena::Block> SpareArena::Take(int64_t bytes) {
  {
    const absl::MutexLock lock(mutex_);
    if (kept_.memory && kept_.bytes >= bytes) return std::exchange(kept_, {});
  }
  Release();
  ABSL_ASSIGN_OR_RETURN(Block block, TakeAnother(bytes));
  bytes_ = bytes;
  return block;
}

absl::StatusOr<SpareArena::Block> SpareArena::TakeAnother(int64_t bytes) {
  ABSL_ASSIGN_OR_RETURN(Allocation memory,
                        budget_.Allocate(bytes, "the activations", MemoryBudget::Tenure::kLent));
  return Block{std::move(memory), bytes};
}

void SpareArena::Return(Block block) {
  const absl::MutexLock lock(mutex_);
  if (!std::exchange(release_on_return_, false) && block.bytes >= kept_.bytes)
    std::swap(kept_, block);
  // Freed first, or a shortage meanwhile would find it neither free nor kept.
  block = {};
  bytes_ = kept_.bytes;
}

void SpareArena::Release() {
  const absl::MutexLock lock(mutex_);
  release_on_return_ = !kept_.memory && bytes_ > 0;
  kept_ = {};
  if (!release_on_return_) bytes_ = 0;
}

}  // namespace quern
