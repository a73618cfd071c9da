#include "server/engine/device/dispatcher.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace quern {

Dispatcher::Dispatcher(const Topology& topology)
    : largest_team_(topology.CoresOfLargestNode()), roster_(topology), helpers_(topology) {}

void Dispatcher::SetReview(absl::Time time) {
  review_.store(absl::ToUnixNanos(time), std::memory_order_relaxed);
}

void Dispatcher::DeployHelpers() {
  demands_.clear();
  for (Post* post : taken_) {
    const Roster::Run& run = post->run_;
    if (run.size <= 1) continue;
    post->helpers_by_domain_ = run.cores_by_domain;
    --post->helpers_by_domain_[run.home];
    demands_.push_back({&post->team, post->helpers_by_domain_});
  }
  helpers_.Deploy(demands_);
}

void Dispatcher::Assign() {
  SetReview(roster_.Assign(absl::Now()));
  for (Post* post : taken_) {
    const Roster::Run& run = post->run_;
    if (run.size != post->team.size()) post->team.Resize(run.size);
    if (run.size > 0) post->home.store(run.home, std::memory_order_relaxed);
    if (run.size < largest_team_) post->disturbed.store(true, std::memory_order_relaxed);
  }
  DeployHelpers();
}

void Dispatcher::WaitForCores(Post& post) {
  const auto has_cores = [&post] { return post.run_.size > 0; };
  post.is_waiting_ = true;
  while (!has_cores()) {
    const absl::Time review = absl::FromUnixNanos(review_);
    if (absl::Now() >= review) {
      Assign();
    } else {
      mutex_.AwaitWithDeadline(absl::Condition(&has_cores), review);
    }
  }
  post.is_waiting_ = false;
}

Dispatcher::Post& Dispatcher::Enter(const Priority& priority) {
  mutex_.lock();
  if (vacant_.empty()) vacant_.push_back(&posts_.emplace_back(largest_team_));
  Post& post = *vacant_.back();
  vacant_.pop_back();
  taken_.push_back(&post);
  post.team.abandoned() = false;
  post.run_.level = priority.level;
  post.run_.expected = priority.expected;
  post.run_.needs_full_team = false;
  roster_.Add(post.run_, absl::Now());
  Assign();
  const bool must_wait = post.run_.size == 0;
  mutex_.unlock();
  if (priority.cancelled != nullptr) {
    const absl::MutexLock lock(post.caller_mutex_);
    post.cancelled_ = priority.cancelled;
  }
  if (must_wait) AwaitCores(post);
  return post;
}

void Dispatcher::AwaitCores(Post& post) {
  const absl::MutexLock lock(mutex_);
  WaitForCores(post);
}

void Dispatcher::AwaitFullTeam(Post& post) {
  const auto is_winding_down = [](const Post* other) {
    return other->run_.size == 0 && (!other->is_waiting_ || other->team.is_helped());
  };
  // A kernel that has no tasks cannot make way at all.
  const absl::Time patience = absl::Now() + absl::Milliseconds(20);
  for (;; std::this_thread::yield()) {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(post.run_.needs_full_team, true)) Assign();
    WaitForCores(post);
    post.disturbed = std::ranges::any_of(taken_, is_winding_down);
    if (!post.disturbed || absl::Now() > patience) return;
  }
}

absl::Duration Dispatcher::Leave(Post& post) {
  // Under load the next run is here within this time, and the other teams would grow for nothing.
  constexpr absl::Duration kBeforeOthersGrow = absl::Microseconds(300);
  {
    const absl::MutexLock lock(post.caller_mutex_);
    post.cancelled_ = nullptr;
  }
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  roster_.Remove(post.run_, now);
  std::erase(taken_, &post);
  vacant_.push_back(&post);
  post.team.Resize(0);
  if (std::ranges::any_of(taken_, [](const Post* other) { return other->run_.size == 0; })) {
    Assign();
  } else {
    SetReview(taken_.empty() ? absl::InfiniteFuture() : now + kBeforeOthersGrow);
    DeployHelpers();
  }
  return post.run_.core_time;
}

void Dispatcher::ReviewIfDue() {
  const auto is_due = [this] {
    const int64_t review = review_.load(std::memory_order_relaxed);
    return review != INT64_MAX && absl::GetCurrentTimeNanos() >= review;
  };
  if (!is_due()) return;
  const absl::MutexLock lock(mutex_);
  if (is_due()) Assign();
}

bool Dispatcher::Watch() {
  for (size_t i = 0;; ++i) {
    mutex_.lock();
    Post* post = i < posts_.size() ? &posts_[i] : nullptr;
    mutex_.unlock();
    if (post == nullptr) break;
    // Asking may take a system call, so it must not hold up the other runs.
    const absl::MutexLock caller_lock(post->caller_mutex_);
    if (post->cancelled_ == nullptr || !(*post->cancelled_)()) continue;
    post->cancelled_ = nullptr;
    post->team.abandoned() = true;
    // It now ranks as the short request that it should be.
    const absl::MutexLock lock(mutex_);
    post->run_.level = Priority::kRequest;
    post->run_.expected.work = post->run_.held = absl::ZeroDuration();
  }
  const absl::MutexLock lock(mutex_);
  if (!taken_.empty()) Assign();
  return !taken_.empty();
}

}  // namespace quern
