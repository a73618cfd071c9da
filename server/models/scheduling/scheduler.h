#pragma once

#include <functional>
#include <list>
#include <span>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/models/scheduling/effort_log.h"
#include "server/models/scheduling/request_queue.h"

namespace quern {

// Shares one device between the queues of its models: of those with a batch to run, the one that
// has had least of its time goes next. Thread-safe.
class Scheduler {
 public:
  struct Job : QueuedRequest {
    virtual ~Job() = default;
    // Called once, on any thread, when it has run or been refused. The scheduler then touches
    // neither the job nor its line again.
    virtual void Done() = 0;
    // Why it should no longer run.
    absl::Status Lapse() const;

    // Any thread may call it, until Done.
    std::function<bool()> has_left = [] { return false; };
    // Set if it never ran.
    absl::Status refusal;
  };

  // One model's. It must outlive its jobs.
  class Line {
   public:
    // Returns what the batch took, if it succeeded.
    using Runner = std::function<std::optional<Effort>(std::span<Job* const>, Effort expected)>;
    // With one batch at a time, its jobs keep their order.
    Line(QueueRules rules, int64_t most_at_once, Runner run)
        : queue_(std::move(rules)), most_at_once_(most_at_once), run_(std::move(run)) {}

   private:
    friend class Scheduler;
    RequestQueue queue_;
    const int64_t most_at_once_;
    const Runner run_;
    EffortLog efforts_;
    int64_t running_ = 0;
    absl::Duration served_;
  };

  // `lanes` batches may run at once. If they are cores, batches make way for much shorter ones,
  // which therefore start without waiting for a lane.
  enum class Lanes { kCores, kStreams };
  Scheduler(int lanes, Lanes kind) : lanes_(lanes), kind_(kind) {}
  ~Scheduler();

  // With `may_block`, a job that finds the device free runs here, which saves two wake-ups.
  void Submit(Line& line, Job& job, bool may_block);

 private:
  using Jobs = std::vector<QueuedRequest*>;

  // A batch that is running, or is about to.
  struct Flight {
    absl::Duration Length(absl::Time now) const { return std::max(expected.work, now - start); }

    Line* line = nullptr;
    uint64_t level = 0;
    int size_class = 0;
    Effort expected;
    absl::Time start;
  };
  struct Dispatch {
    Flight flight;
    RequestQueue::Batch batch{.due = absl::InfiniteFuture()};
  };

  Flight Describe(Line& line, const RequestQueue::Batch& batch, absl::Time now) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // When the running batches may next have room for it, unless one of them ends first.
  absl::Time WhenThereIsRoom(const Flight& flight, bool is_complete) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Without a line if none can start now, and then `due` is when to ask again.
  Dispatch NextDispatch() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Has a thread of the scheduler's see to it, now or when it is due.
  void Delegate(const Dispatch& dispatch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These two return the jobs that are done.
  Jobs Take(const Dispatch& dispatch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Jobs WithdrawLapsed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Withdraw(Line& line, const QueuedRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve();

  const int lanes_;
  const Lanes kind_;
  absl::Mutex mutex_;
  absl::CondVar changed_;
  std::list<Flight> flights_ ABSL_GUARDED_BY(mutex_);
  std::vector<Line*> waiting_lines_ ABSL_GUARDED_BY(mutex_);
  // What the line that last started had been served. One that was idle catches up to it.
  absl::Duration served_ ABSL_GUARDED_BY(mutex_);
  // When a waiting job may next have lapsed.
  absl::Time next_check_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  // When to ask again whether the callers are still there.
  absl::Time next_roll_call_ ABSL_GUARDED_BY(mutex_);
  // Some idle thread wakes by then.
  absl::Time alarm_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  int idle_threads_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace quern
