#include "server/models/scheduling/scheduler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace quern {
namespace {

// Transports do not say when a caller leaves, and its place should go to another.
constexpr absl::Duration kBetweenChecks = absl::Milliseconds(100);

// Why it should no longer run.
absl::Status Lapse(const Scheduler::Job& job) {
  const absl::Time now = absl::Now();
  if (now >= job.deadline) return absl::DeadlineExceededError("the deadline passed in the queue");
  if (now >= job.expiry) {
    return absl::UnavailableError(absl::StrCat(
        "the queue timeout of ", absl::FormatDuration(job.expiry - job.arrival), " expired"));
  }
  return job.has_left() ? absl::CancelledError("cancelled") : absl::OkStatus();
}

}  // namespace

Scheduler::Scheduler(int lanes) : free_lanes_(lanes) {
  threads_.reserve(lanes);
  for (int i = 0; i < lanes; ++i) threads_.emplace_back([this] { Serve(); });
}

Scheduler::~Scheduler() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  changed_.SignalAll();
}

void Scheduler::Submit(Line& line, Job& job, bool may_block) {
  const absl::MutexLock lock(mutex_);
  const bool was_empty = line.queue_.empty();
  job.refusal = line.queue_.Push(job);
  if (!job.refusal.ok()) return job.done.Notify();
  if (was_empty) {
    waiting_lines_.push_back(&line);
    line.served_ = std::max(line.served_, served_);
  }
  if (free_lanes_ == 0) return;
  const Dispatch dispatch = may_block ? NextDispatch() : Dispatch();
  if (std::ranges::count(dispatch.batch.requests, &job) != 0) Take(dispatch);
  if (!waiting_lines_.empty()) changed_.Signal();
}

void Scheduler::Wait(Line& line, Job& job) {
  while (!job.done.WaitForNotificationWithDeadline(
      std::min({job.deadline, job.expiry, absl::Now() + kBetweenChecks}))) {
    const absl::Status lapse = Lapse(job);
    if (lapse.ok()) continue;
    if (const absl::MutexLock lock(mutex_); Withdraw(line, job)) {
      job.refusal = lapse;
      changed_.Signal();
      return;
    }
    return job.done.WaitForNotification();
  }
}

bool Scheduler::Withdraw(Line& line, const QueuedRequest& request) {
  if (!line.queue_.Remove(request)) return false;
  if (line.queue_.empty()) std::erase(waiting_lines_, &line);
  return true;
}

Scheduler::Dispatch Scheduler::NextDispatch() const {
  const absl::Time now = absl::Now();
  Dispatch dispatch;
  for (Line* line : waiting_lines_) {
    if (free_lanes_ == 0 || (line->serial_ && line->running_ > 0) ||
        (dispatch.line != nullptr && dispatch.line->served_ <= line->served_)) {
      continue;
    }
    RequestQueue::Batch batch = line->queue_.Next(now);
    if (batch.due <= now) {
      dispatch = {line, std::move(batch)};
    } else if (dispatch.line == nullptr) {
      dispatch.batch.due = std::min(dispatch.batch.due, batch.due);
    }
  }
  return dispatch;
}

void Scheduler::Take(const Dispatch& dispatch) {
  Line& line = *dispatch.line;
  for (const QueuedRequest* request : dispatch.batch.requests) Withdraw(line, *request);
  served_ = std::max(served_, line.served_);
  ++line.running_;
  if (--free_lanes_ > 0 && !waiting_lines_.empty()) changed_.Signal();

  mutex_.unlock();
  const absl::Time start = absl::Now();
  std::vector<Job*> wanted;
  for (QueuedRequest* request : dispatch.batch.requests) {
    auto* job = static_cast<Job*>(request);
    job->refusal = Lapse(*job);
    if (job->refusal.ok()) wanted.push_back(job);
  }
  if (!wanted.empty()) line.run_(wanted);
  const absl::Time end = absl::Now();
  mutex_.lock();

  ++free_lanes_;
  --line.running_;
  line.served_ += end - start;
  if (!wanted.empty())
    line.queue_.ObserveTurn(end - std::max(line.last_turn_end_, dispatch.batch.due));
  line.last_turn_end_ = end;
  // Last, since the line may go with its jobs.
  for (QueuedRequest* request : dispatch.batch.requests) static_cast<Job*>(request)->done.Notify();
}

void Scheduler::Serve() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) {
    if (const Dispatch dispatch = NextDispatch(); dispatch.line != nullptr) {
      Take(dispatch);
    } else {
      changed_.WaitWithDeadline(&mutex_, dispatch.batch.due);
    }
  }
}

}  // namespace quern
