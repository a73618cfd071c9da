#pragma once

#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/models/scheduling/request_queue.h"

namespace quern {

// Shares one device between the queues of its models: of those with a batch to run, the one that
// has had least of its time goes next. Thread-safe.
class Scheduler {
 public:
  struct Job : QueuedRequest {
    // Any thread may call it, until Wait returns.
    std::function<bool()> has_left = [] { return false; };
    // Set if it never ran.
    absl::Status refusal;
    absl::Notification done;
  };

  // One model's. It must outlive its jobs.
  class Line {
   public:
    using Runner = std::function<void(std::span<Job* const>)>;
    // A serial line has one batch running at most, so its jobs keep their order.
    Line(QueueRules rules, bool serial, Runner run)
        : queue_(std::move(rules)), serial_(serial), run_(std::move(run)) {}

   private:
    friend class Scheduler;
    RequestQueue queue_;
    const bool serial_;
    const Runner run_;
    int running_ = 0;
    absl::Duration served_;
    absl::Time last_turn_end_ = absl::InfinitePast();
  };

  // `lanes` batches may run at once.
  explicit Scheduler(int lanes);
  ~Scheduler();

  // With `may_block`, a job that finds the device free runs here, which saves two wake-ups.
  void Submit(Line& line, Job& job, bool may_block);
  // Must follow Submit. Returns once the job has run or been refused.
  void Wait(Line& line, Job& job);

 private:
  struct Dispatch {
    Line* line = nullptr;
    RequestQueue::Batch batch{.due = absl::InfiniteFuture()};
  };

  // Without a line if none can start now, and then `due` is when one can.
  Dispatch NextDispatch() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Take(const Dispatch& dispatch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Withdraw(Line& line, const QueuedRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Serve();

  absl::Mutex mutex_;
  absl::CondVar changed_;
  int free_lanes_ ABSL_GUARDED_BY(mutex_);
  std::vector<Line*> waiting_lines_ ABSL_GUARDED_BY(mutex_);
  // What the line that last started had been served. One that was idle catches up to it.
  absl::Duration served_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace quern
