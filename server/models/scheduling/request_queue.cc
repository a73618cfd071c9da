#include "server/models/scheduling/request_queue.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace quern {

absl::Status RequestQueue::Push(QueuedRequest& request) {
  if (request.priority == 0 || request.priority > rules_.levels)
    request.priority = rules_.default_level;
  const auto special = rules_.special.find(request.priority);
  const QueueRules::Level& level = special != rules_.special.end() ? special->second : rules_.usual;
  const auto peers = levels_.find(request.priority);
  if (size_ >= rules_.max_size ||
      (peers != levels_.end() && peers->second.size() >= level.max_size)) {
    return absl::UnavailableError(
        absl::StrCat("the queue is full: its limit is ",
                     size_ >= rules_.max_size ? rules_.max_size : level.max_size, " requests"));
  }
  ABSL_RETURN_IF_ERROR(CheckDeadline(request));
  request.expiry = request.arrival + (level.request_may_shorten_timeout
                                          ? std::min(level.timeout, request.timeout)
                                          : level.timeout);
  levels_[request.priority].push_back(&request);
  ++size_;
  return absl::OkStatus();
}

// Without this, an overloaded queue would start every request just too late.
absl::Status RequestQueue::CheckDeadline(const QueuedRequest& request) const {
  // Turns vary, and with 1.25 up to 7% of an overloaded device went into answers that came late.
  constexpr double kMargin = 1.6;
  if (request.deadline == absl::InfiniteFuture()) return absl::OkStatus();
  int64_t ahead = 0;
  for (const auto& [level, waiting] : levels_) {
    if (level > request.priority) break;
    for (const QueuedRequest* other : waiting) ahead += rules_.max_batch > 0 ? other->samples : 1;
  }
  const int64_t turns_ahead = ahead / std::max<int64_t>(rules_.max_batch, 1);
  auto paces = paces_;
  std::ranges::sort(paces);
  // One turn is about to end, and its own lasts while as many end as run side by side.
  const absl::Duration needed = (turns_ahead + 1 + std::ssize(ends_)) * paces[paces.size() / 2];
  const absl::Duration allowed = request.deadline - request.arrival;
  if (turns_ahead == 0 || needed * kMargin <= allowed) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("overloaded: an answer would take about ", absl::ToInt64Milliseconds(needed),
                   " ms, and the deadline is in ", absl::ToInt64Milliseconds(allowed), " ms"));
}

void RequestQueue::ObserveEnd(absl::Time due, absl::Time end, size_t side_by_side) {
  while (ends_.size() > side_by_side) ends_.pop_front();
  // It took the place of the batch that ended that many before it.
  if (ends_.size() == side_by_side) {
    due = std::max(due, ends_.front());
    ends_.pop_front();
  }
  ends_.push_back(end);
  paces_[pace_count_++ % paces_.size()] = (end - due) / static_cast<int64_t>(side_by_side);
}

bool RequestQueue::Remove(const QueuedRequest& request) {
  const auto level = levels_.find(request.priority);
  if (level == levels_.end()) return false;
  const auto found = std::ranges::find(level->second, &request);
  if (found == level->second.end()) return false;
  level->second.erase(found);
  if (level->second.empty()) levels_.erase(level);
  --size_;
  return true;
}

std::vector<QueuedRequest*> RequestQueue::Requests() const {
  std::vector<QueuedRequest*> all;
  for (const auto& [level, waiting] : levels_)
    all.insert(all.end(), waiting.begin(), waiting.end());
  return all;
}

RequestQueue::Batch RequestQueue::Next(absl::Time now) const {
  QueuedRequest* const first = levels_.begin()->second.front();
  if (rules_.max_batch == 0) return {{first}, first->arrival};
  Batch batch{.due = absl::InfiniteFuture()};
  int64_t samples = 0;
  size_t preferred_count = 0;
  bool full = false;
  for (const auto& [level, waiting] : levels_) {
    for (auto next = waiting.begin(); next != waiting.end() && !full; ++next) {
      QueuedRequest& request = **next;
      if (request.sample_extents != first->sample_extents) continue;
      samples += request.samples;
      full = samples >= rules_.max_batch;
      if (samples > rules_.max_batch && &request != first) break;
      batch.requests.push_back(&request);
      if (rules_.preferred_batches.contains(samples)) preferred_count = batch.requests.size();
      const absl::Duration allowed = std::min(request.deadline, request.expiry) - request.arrival;
      batch.due = std::min(batch.due, request.arrival + std::min(rules_.max_delay, allowed / 2));
    }
  }
  // As in Triton, once a delay has run out, all that can go goes.
  const bool overdue = rules_.max_delay > absl::ZeroDuration() && now >= batch.due;
  if (preferred_count > 0 && !overdue) batch.requests.resize(preferred_count);
  batch.is_complete = preferred_count > 0 || full;
  if (batch.is_complete) batch.due = std::min(batch.due, batch.requests.back()->arrival);
  return batch;
}

}  // namespace quern
