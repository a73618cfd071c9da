#include "server/engine/job_queue.h"

#include <utility>

#include "absl/time/clock.h"

namespace quern {

void JobQueue::Post(absl::Time not_before, Job job) {
  const std::scoped_lock lock(mutex_);
  jobs_.emplace(not_before, std::move(job));
  posted_.notify_one();
}

void JobQueue::Serve(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!posted_.wait(lock, stop, [&] { return !jobs_.empty(); })) return;
    if (const absl::Time due = jobs_.begin()->first; absl::Now() < due) {
      posted_.wait_until(lock, stop, absl::ToChronoTime(due),
                         [&] { return jobs_.begin()->first < due; });
      continue;
    }
    const Job job = std::move(jobs_.extract(jobs_.begin()).mapped());
    lock.unlock();
    job(stop);
  }
}

}  // namespace quern
