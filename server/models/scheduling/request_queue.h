// Decides which of one model's requests run next, and which are refused. It has no clock or lock.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace quern {

struct QueueRules {
  struct Level {
    size_t max_size = SIZE_MAX;
    absl::Duration timeout = absl::InfiniteDuration();
    bool request_may_shorten_timeout = false;
  };
  // Of all levels together.
  size_t max_size = SIZE_MAX;
  // In samples. With 0 each request runs alone.
  int64_t max_batch = 0;
  std::set<int64_t> preferred_batches;
  absl::Duration max_delay;
  // They count from 1, which runs first.
  uint64_t levels = 1, default_level = 1;
  Level usual;
  std::map<uint64_t, Level> special;
};

struct QueuedRequest {
  // One that is no level means the default.
  uint64_t priority = 0;
  absl::Duration timeout = absl::InfiniteDuration();
  absl::Time arrival, deadline = absl::InfiniteFuture();
  int64_t samples = 1, input_bytes = 0;
  // Requests share a batch only if these are equal.
  std::vector<int64_t> sample_extents;
  // The queue sets when it has waited too long.
  absl::Time expiry = absl::InfiniteFuture();
};

class RequestQueue {
 public:
  explicit RequestQueue(QueueRules rules) : rules_(std::move(rules)) {}

  // UNAVAILABLE if it is full, or too long for the request's deadline. It keeps the address.
  absl::Status Push(QueuedRequest& request);
  // Returns whether it was there.
  bool Remove(const QueuedRequest& request);
  std::vector<QueuedRequest*> Requests() const;
  bool empty() const { return size_ == 0; }

  struct Batch {
    std::vector<QueuedRequest*> requests;
    // Until then it waits for more.
    absl::Time due;
    // Whether it has a size that the rules ask for.
    bool is_complete = true;
  };
  // The queue must not be empty.
  Batch Next(absl::Time now) const;
  // A batch that could have started at `due` has run, as one of `side_by_side` at once.
  void ObserveEnd(absl::Time due, absl::Time end, size_t side_by_side);

 private:
  absl::Status CheckDeadline(const QueuedRequest& request) const;

  const QueueRules rules_;
  std::map<uint64_t, std::deque<QueuedRequest*>> levels_;
  size_t size_ = 0;
  // The times between recent answers while the queue was busy, and the latest of those answers.
  std::array<absl::Duration, 7> paces_;
  size_t pace_count_ = 0;
  std::deque<absl::Time> ends_;
};

}  // namespace quern
