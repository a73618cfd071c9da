#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace quern {

// One thread for jobs that nobody waits for. Destruction stops the running job and drops the rest.
class IdleWorker {
 public:
  using Job = std::function<void(const std::stop_token&)>;

  IdleWorker() : thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  void Post(Job job);

 private:
  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<Job> jobs_;
  std::jthread thread_;
};

}  // namespace quern
