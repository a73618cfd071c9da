#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace quern {

// "1.5 MiB".
std::string FormatBytes(int64_t bytes);
// Reads "4096", "64KiB", "512M" or "1.5GB". Every unit is a power of 1024.
absl::StatusOr<int64_t> ParseBytes(std::string_view text);

// Counts a device's memory against one limit. Thread-safe, and must outlive what it hands out.
class MemoryBudget {
  struct Refund {
    void operator()(MemoryBudget* budget) const {
      budget->held_ -= held_bytes;
      budget->used_ -= bytes;
    }
    int64_t bytes, held_bytes;
  };

 public:
  // Counts for as long as it lives.
  using Reservation = std::unique_ptr<MemoryBudget, Refund>;

 private:
  struct Free {
    void operator()(std::byte* memory) const;
    int64_t bytes;
    Reservation reservation;
  };

 public:
  // Uninitialized, and aligned to a cache line.
  using Allocation = std::unique_ptr<std::byte, Free>;

  struct Source {
    // For messages. Empty for the host.
    std::string device;
    std::function<absl::StatusOr<std::byte*>(int64_t bytes)> allocate;
    std::function<void(std::byte*, int64_t bytes)> free;
  };

  MemoryBudget(int64_t limit_bytes, Source source)
      : limit_(limit_bytes), source_(std::move(source)) {}

  // An arena is lent to one run after another, so a plan may count on its memory.
  enum class Tenure { kHeld, kLent };

  // A refusal gives `purpose` and the figures.
  absl::StatusOr<Reservation> Reserve(int64_t bytes, std::string_view purpose,
                                      Tenure tenure = Tenure::kHeld);
  absl::StatusOr<Allocation> Allocate(int64_t bytes, std::string_view purpose,
                                      Tenure tenure = Tenure::kHeld);
  absl::Status Refusal(int64_t bytes, std::string_view purpose) const;

  // Before a refusal, `reclaim` is told how many bytes are missing. It must not wait for long. Set
  // it before the budget is shared.
  void OnShortage(std::function<void(int64_t bytes)> reclaim) { reclaim_ = std::move(reclaim); }

  int64_t limit_bytes() const { return limit_; }
  int64_t used_bytes() const { return used_; }
  // The part of that which is not lent. It is a counter of its own, because the difference of two
  // would be wrong while an arena comes or goes.
  int64_t held_bytes() const { return held_; }

 private:
  bool TryToCount(int64_t bytes);

  const int64_t limit_;
  const Source source_;
  std::function<void(int64_t)> reclaim_;
  std::atomic<int64_t> used_ = 0, held_ = 0;
};

using Reservation = MemoryBudget::Reservation;
using Allocation = MemoryBudget::Allocation;

}  // namespace quern
