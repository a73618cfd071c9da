#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace quern {

// Calls a function every 10 ms while there is something to watch, on a thread of its own. It goes
// on for a second more, so that steady traffic never pays for waking it. Thread-safe.
class Ticker {
 public:
  // `tick` returns whether there is still something to watch. `rest` follows the last tick.
  Ticker(std::function<bool()> tick, std::function<void()> rest)
      : tick_(std::move(tick)),
        rest_(std::move(rest)),
        thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  void Start();

 private:
  void Serve(const std::stop_token& stop);

  const std::function<bool()> tick_;
  const std::function<void()> rest_;
  std::atomic<bool> wanted_ = false, asleep_ = false;
  std::mutex mutex_;
  std::condition_variable_any started_;
  std::jthread thread_;
};

}  // namespace quern
