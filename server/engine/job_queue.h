#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "absl/time/time.h"

namespace quern {

// One thread for jobs that nobody waits for. Destruction stops the running job and drops the rest.
class JobQueue {
 public:
  using Job = std::function<void(const std::stop_token&)>;

  JobQueue() : thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  void Post(absl::Time not_before, Job job);

 private:
  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::multimap<absl::Time, Job> jobs_;
  std::jthread thread_;
};

}  // namespace quern
