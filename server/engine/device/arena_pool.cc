#include "server/engine/device/arena_pool.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace quern {

ArenaPool::ArenaPool(MemoryBudget& budget) : budget_(budget) {
  budget.OnShortage(std::bind_front(&ArenaPool::MakeWay, this));
}

absl::StatusOr<ArenaPool::Loan> ArenaPool::Take(int64_t bytes) {
  Block block;
  {
    const absl::MutexLock lock(mutex_);
    const auto fitting = std::ranges::lower_bound(kept_, bytes, {}, &Block::bytes);
    if (fitting != kept_.end()) {
      block = std::move(*fitting);
      kept_.erase(fitting);
    } else if (!kept_.empty()) {
      // The new one takes its place, so that there are never more arenas than runs at once.
      kept_.pop_back();
    }
  }
  if (!block.memory) {
    ABSL_ASSIGN_OR_RETURN(block.memory,
                          budget_.Allocate(bytes, "the activations", MemoryBudget::Tenure::kLent));
    block.bytes = bytes;
  }
  const absl::MutexLock lock(mutex_);
  block.era = era_;
  lent_bytes_ += block.bytes;
  ++loans_;
  return Loan(*this, std::move(block));
}

absl::StatusOr<ArenaPool::Loan> ArenaPool::TakeOrWait(int64_t bytes,
                                                      const std::function<bool()>* cancelled) {
  // Requests that overlap may never leave a gap.
  for (const absl::Time deadline = absl::Now() + absl::Seconds(30);;) {
    if (cancelled != nullptr && (*cancelled)()) return absl::CancelledError("cancelled");
    mutex_.lock();
    const uint64_t returns = returns_;
    mutex_.unlock();
    absl::StatusOr<Loan> loan = Take(bytes);
    if (loan.ok() || bytes > budget_.limit_bytes() - budget_.held_bytes()) return loan;
    const absl::MutexLock lock(mutex_);
    const auto has_news = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return returns_ != returns; };
    if ((!has_news() && loans_ + recalled_loans_ == 0) || absl::Now() > deadline) return loan;
    mutex_.AwaitWithTimeout(absl::Condition(&has_news), absl::Milliseconds(50));
  }
}

bool ArenaPool::has_loans() const {
  const absl::MutexLock lock(mutex_);
  return loans_ + recalled_loans_ > 0;
}

void ArenaPool::Return(Block block) {
  const absl::MutexLock lock(mutex_);
  lent_bytes_ -= block.bytes;
  ++returns_;
  if (block.era == era_) {
    --loans_;
    const auto place = std::ranges::lower_bound(kept_, block.bytes, {}, &Block::bytes);
    kept_.insert(place, std::move(block));
  } else {
    --recalled_loans_;
    // Under the lock, since whoever waits for it expects its memory to be free.
    block = {};
  }
}

void ArenaPool::Recall() {
  kept_.clear();
  recalled_loans_ += std::exchange(loans_, 0);
  ++era_;
}

void ArenaPool::MakeWay(int64_t missing_bytes) {
  const absl::MutexLock lock(mutex_);
  int64_t kept_bytes = 0;
  for (const Block& block : kept_) kept_bytes += block.bytes;
  if (missing_bytes > kept_bytes + lent_bytes_) return;
  if (missing_bytes > kept_bytes) return Recall();
  for (; missing_bytes > 0; kept_.pop_back()) missing_bytes -= kept_.back().bytes;
}

void ArenaPool::Release() {
  const absl::MutexLock lock(mutex_);
  Recall();
}

void ArenaPool::KeepOnlyLargest() {
  const absl::MutexLock lock(mutex_);
  if (!kept_.empty()) kept_.erase(kept_.begin(), kept_.end() - 1);
}

}  // namespace quern
