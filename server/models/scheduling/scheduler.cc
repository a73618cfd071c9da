#include "server/models/scheduling/scheduler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace quern {
namespace {

// Transports do not say when a caller leaves, and its place should go to another.
constexpr absl::Duration kBetweenChecks = absl::Milliseconds(100);

// Waking a thread, or looking through the queues, takes a small part of this.
constexpr absl::Duration kMoment = absl::Milliseconds(1);

// Each batch that has made way for a shorter one keeps its memory meanwhile.
constexpr int kMostFlightsInALane = 4;

void ReportDone(std::span<QueuedRequest* const> jobs) {
  for (QueuedRequest* job : jobs) static_cast<Scheduler::Job*>(job)->Done();
}

}  // namespace

absl::Status Scheduler::Job::Lapse() const {
  const absl::Time now = absl::Now();
  if (now >= deadline) return absl::DeadlineExceededError("the deadline passed in the queue");
  if (now >= expiry) {
    return absl::UnavailableError(
        absl::StrCat("the queue timeout of ", absl::FormatDuration(expiry - arrival), " expired"));
  }
  return has_left() ? absl::CancelledError("cancelled") : absl::OkStatus();
}

Scheduler::~Scheduler() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  changed_.SignalAll();
}

void Scheduler::Submit(Line& line, Job& job, bool may_block) {
  absl::ReleasableMutexLock lock(mutex_);
  const bool was_empty = line.queue_.empty();
  job.refusal = line.queue_.Push(job);
  if (!job.refusal.ok()) {
    lock.Release();
    return job.Done();
  }
  if (was_empty) {
    waiting_lines_.push_back(&line);
    line.served_ = std::max(line.served_, served_);
  }
  next_check_ = std::min({next_check_, job.deadline, job.expiry, absl::Now() + kBetweenChecks});
  Dispatch dispatch = NextDispatch();
  Jobs done;
  if (may_block && std::ranges::count(dispatch.batch.requests, &job) != 0) {
    done = Take(dispatch);
    dispatch = NextDispatch();
  }
  Delegate(dispatch);
  lock.Release();
  ReportDone(done);
}

void Scheduler::Withdraw(Line& line, const QueuedRequest& request) {
  line.queue_.Remove(request);
  if (line.queue_.empty()) std::erase(waiting_lines_, &line);
  if (waiting_lines_.empty()) next_check_ = absl::InfiniteFuture();
}

Scheduler::Jobs Scheduler::WithdrawLapsed() {
  Jobs lapsed;
  const absl::Time now = absl::Now();
  if (now < next_check_) return lapsed;
  next_check_ = absl::InfiniteFuture();
  // An overloaded queue has thousands of expiries a second, and asking for a caller is a system
  // call.
  const bool asks_for_callers = now >= next_roll_call_;
  if (asks_for_callers) next_roll_call_ = now + kBetweenChecks;
  for (Line* line : std::vector(waiting_lines_)) {
    for (QueuedRequest* request : line->queue_.Requests()) {
      Job& job = static_cast<Job&>(*request);
      const absl::Time limit = std::min(job.deadline, job.expiry);
      if (asks_for_callers || now >= limit) job.refusal = job.Lapse();
      if (job.refusal.ok()) {
        next_check_ = std::min({next_check_, std::max(limit, now + kMoment), next_roll_call_});
      } else {
        Withdraw(*line, *lapsed.emplace_back(request));
      }
    }
  }
  return lapsed;
}

Scheduler::Flight Scheduler::Describe(Line& line, const RequestQueue::Batch& batch,
                                      absl::Time now) const {
  int64_t bytes = 0;
  for (const QueuedRequest* request : batch.requests) bytes += request->input_bytes;
  Flight flight{&line, batch.requests[0]->priority, EffortLog::ClassOf(bytes), {}, now};
  flight.expected = line.efforts_.Expect(flight.size_class);
  for (const Flight& other : flights_) {
    if (other.line != &line) continue;
    // It must not overtake a batch that its model ranks higher, or one like itself.
    absl::Duration& work = flight.expected.work;
    if (other.level < flight.level) work = std::max(work, other.Length(now));
    if (other.size_class == flight.size_class) work = std::max(work, now - other.start);
  }
  return flight;
}

absl::Time Scheduler::WhenThereIsRoom(const Flight& flight, bool is_complete) const {
  const absl::Time now = flight.start, never = absl::InfiniteFuture();
  if (kind_ == Lanes::kStreams) return std::ssize(flights_) < lanes_ ? now : never;
  if (std::ssize(flights_) >= int64_t{kMostFlightsInALane} * lanes_) return never;
  const absl::Duration much_longer = MuchLongerThan(flight.expected.work);
  int rivals = 0, cores_of_own_line = 0;
  absl::Time one_rival_fewer = never;
  for (const Flight& other : flights_) {
    const bool is_alike = other.line == flight.line && other.size_class == flight.size_class;
    if (!is_alike && other.Length(now) > much_longer) continue;
    ++rivals;
    if (other.line == flight.line)
      cores_of_own_line += std::min(other.expected.useful_cores, lanes_);
    if (!is_alike)
      one_rival_fewer =
          std::min(one_rival_fewer, other.start + much_longer + absl::Microseconds(1));
  }
  // A batch that can still grow gains more from that than from taking cores off the one before it.
  return rivals < lanes_ && (is_complete || cores_of_own_line < lanes_) ? now : one_rival_fewer;
}

Scheduler::Dispatch Scheduler::NextDispatch() const {
  Dispatch dispatch;
  if (waiting_lines_.empty()) return dispatch;
  dispatch.batch.due = next_check_;
  const absl::Time now = absl::Now();
  for (Line* line : waiting_lines_) {
    const Line* chosen = dispatch.flight.line;
    if (line->running_ >= line->most_at_once_ ||
        (chosen != nullptr && chosen->served_ <= line->served_))
      continue;
    RequestQueue::Batch batch = line->queue_.Next(now);
    const Flight flight = Describe(*line, batch, now);
    const absl::Time due = std::max(batch.due, WhenThereIsRoom(flight, batch.is_complete));
    if (due <= now) {
      dispatch = {flight, std::move(batch)};
    } else if (chosen == nullptr) {
      dispatch.batch.due = std::min(dispatch.batch.due, due);
    }
  }
  return dispatch;
}

void Scheduler::Delegate(const Dispatch& dispatch) {
  if (dispatch.flight.line == nullptr && dispatch.batch.due >= alarm_) return;
  if (idle_threads_ > 0) return changed_.Signal();
  ++idle_threads_;
  threads_.emplace_back([this] { Serve(); });
}

Scheduler::Jobs Scheduler::Take(const Dispatch& dispatch) {
  Line& line = *dispatch.flight.line;
  for (const QueuedRequest* request : dispatch.batch.requests) Withdraw(line, *request);
  served_ = std::max(served_, line.served_);
  ++line.running_;
  const auto flight = flights_.insert(flights_.end(), dispatch.flight);
  Delegate(NextDispatch());

  mutex_.unlock();
  std::vector<Job*> wanted;
  for (QueuedRequest* request : dispatch.batch.requests) {
    auto* job = static_cast<Job*>(request);
    job->refusal = job->Lapse();
    if (job->refusal.ok()) wanted.push_back(job);
  }
  const std::optional<Effort> effort =
      wanted.empty() ? std::nullopt : line.run_(wanted, dispatch.flight.expected);
  const absl::Time end = absl::Now();
  mutex_.lock();

  flights_.erase(flight);
  line.served_ += end - dispatch.flight.start;
  if (effort) line.efforts_.Record(dispatch.flight.size_class, *effort);
  if (!wanted.empty()) line.queue_.ObserveEnd(dispatch.batch.due, end, line.running_);
  --line.running_;
  return dispatch.batch.requests;
}

void Scheduler::Serve() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) {
    Jobs done = WithdrawLapsed();
    const Dispatch dispatch = NextDispatch();
    if (done.empty() && dispatch.flight.line == nullptr) {
      alarm_ = std::min(alarm_, dispatch.batch.due);
      changed_.WaitWithDeadline(&mutex_, dispatch.batch.due);
      alarm_ = absl::InfiniteFuture();
      continue;
    }
    --idle_threads_;
    if (done.empty()) {
      done = Take(dispatch);
      // The next batch need not wait until a long one's results have been delivered.
      if (absl::Now() - dispatch.flight.start > kMoment) Delegate(NextDispatch());
    }
    mutex_.unlock();
    ReportDone(done);
    mutex_.lock();
    ++idle_threads_;
  }
}

}  // namespace quern
