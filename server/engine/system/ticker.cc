#include "server/engine/system/ticker.h"

namespace quern {

void Ticker::Start() {
  wanted_ = true;
  if (!asleep_) return;
  const std::scoped_lock lock(mutex_);
  started_.notify_one();
}

void Ticker::Serve(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kPeriod(10);
  constexpr int kQuietTicks = 100;
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex_);
      asleep_ = true;
      started_.wait(lock, stop, [this] { return wanted_.load(); });
      asleep_ = false;
    }
    for (int quiet = 0; quiet < kQuietTicks; ++quiet) {
      if (stop.stop_requested()) return;
      std::this_thread::sleep_for(kPeriod);
      if (tick_() || wanted_.exchange(false)) quiet = 0;
    }
    rest_();
  }
}

}  // namespace quern
