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

// Counts a device's memory against one limit. Thread-safe. That of a device must outlive what it
// hands out.
class MemoryBudget {
  struct Refund {
    void operator()(MemoryBudget* budget) const {
      budget->held_ -= held_bytes;
      budget->used_ -= used_bytes;
      if (request_bytes) *request_bytes -= bytes;
    }
    int64_t bytes, used_bytes, held_bytes;
    std::shared_ptr<std::atomic<int64_t>> request_bytes;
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

  // A budget for one request, which draws on this one. It knows what is its own, so it refuses with
  // RESOURCE_EXHAUSTED only what could never fit, and with UNAVAILABLE what others are in the way
  // of.
  MemoryBudget ForRequest() { return MemoryBudget(whole_); }
  // Whether a status is the second kind of refusal.
  static bool IsPassingShortage(const absl::Status& status);
  // A request may also be refused what the device would keep, such as packed weights. This makes
  // that refusal one of the second kind, if it is.
  absl::Status AsOwnRefusal(const absl::Status& status) const;

  // An arena is lent to one run after another, so a plan may count on its memory.
  enum class Tenure { kHeld, kLent };

  // A refusal gives `purpose` and the figures.
  absl::StatusOr<Reservation> Reserve(int64_t bytes, std::string_view purpose,
                                      Tenure tenure = Tenure::kHeld);
  absl::StatusOr<Allocation> Allocate(int64_t bytes, std::string_view purpose,
                                      Tenure tenure = Tenure::kHeld);
  absl::Status Refusal(int64_t bytes, std::string_view purpose) const;
  // For a request that borrows memory which the device has counted already.
  Reservation Borrow(int64_t bytes);

  // Before a refusal, `reclaim` is told how many bytes are missing. It must not wait for long. Set
  // it before the budget is shared.
  void OnShortage(std::function<void(int64_t bytes)> reclaim) { reclaim_ = std::move(reclaim); }

  int64_t limit_bytes() const { return limit_; }
  int64_t used_bytes() const { return whole_->used_; }
  // The part of that which is neither lent nor a request's. It is a counter of its own, because the
  // difference of two would be wrong while an arena comes or goes.
  int64_t held_bytes() const { return whole_->held_; }
  int64_t request_bytes() const { return request_bytes_ ? request_bytes_->load() : 0; }

 private:
  explicit MemoryBudget(MemoryBudget* whole)
      : limit_(whole->limit_),
        whole_(whole),
        request_bytes_(std::make_shared<std::atomic<int64_t>>()) {}

  bool TryToCount(int64_t bytes);

  const int64_t limit_;
  const Source source_;
  std::function<void(int64_t)> reclaim_;
  std::atomic<int64_t> used_ = 0, held_ = 0;
  // The device's budget, which may be this one. It has the source and the counts.
  MemoryBudget* const whole_ = this;
  // Null unless it is a request's.
  const std::shared_ptr<std::atomic<int64_t>> request_bytes_;
};

using Reservation = MemoryBudget::Reservation;
using Allocation = MemoryBudget::Allocation;

}  // namespace quern
