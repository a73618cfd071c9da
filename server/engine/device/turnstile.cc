#include "server/engine/device/turnstile.h"

#include "absl/time/clock.h"

namespace quern {
namespace {

constexpr absl::Duration kBackgroundPatience = absl::Milliseconds(50);
constexpr absl::Duration kQuietBeforeIdle = absl::Milliseconds(20);

}  // namespace

void Turnstile::Enter(Priority priority, bool alone) {
  const absl::MutexLock lock(mutex_);
  while (priority.level == Priority::kIdle) {
    if (IsFree() && absl::Now() >= last_request_end_ + kQuietBeforeIdle) break;
    if (priority.cancelled != nullptr && (*priority.cancelled)())
      priority.level = Priority::kBackground;
    const bool never = false;
    mutex_.AwaitWithTimeout(absl::Condition(&never), kQuietBeforeIdle / 2);
  }
  if (priority.level == Priority::kBackground)
    mutex_.AwaitWithTimeout(absl::Condition(this, &Turnstile::IsFree), kBackgroundPatience);
  const bool request = priority.level == Priority::kRequest;
  const uint64_t ticket = next_ticket_++;
  const auto called = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return next_admitted_ == ticket && (inside_ == 0 || (shared_ && !alone && inside_ < capacity_));
  };
  mutex_.Await(absl::Condition(&called));
  ++next_admitted_;
  ++inside_;
  shared_ = request && !alone;
  serving_request_ = request;
}

void Turnstile::Leave() {
  const absl::MutexLock lock(mutex_);
  if (serving_request_) last_request_end_ = absl::Now();
  --inside_;
}

}  // namespace quern
