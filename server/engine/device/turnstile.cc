#include "server/engine/device/turnstile.h"

#include "absl/time/clock.h"

namespace quern {
namespace {

constexpr absl::Duration kBackgroundPatience = absl::Milliseconds(50);
constexpr absl::Duration kQuietBeforeIdle = absl::Milliseconds(20);

}  // namespace

bool Turnstile::Enter(Priority priority) {
  const absl::MutexLock lock(mutex_);
  const absl::Condition is_free(this, &Turnstile::IsFree);
  bool uncontested = true;
  if (priority == Priority::kBackground) {
    uncontested = mutex_.AwaitWithTimeout(is_free, kBackgroundPatience);
  }
  while (priority == Priority::kIdle) {
    mutex_.Await(is_free);
    const absl::Time quiet = last_request_end_ + kQuietBeforeIdle;
    if (absl::Now() >= quiet) break;
    const bool never = false;
    mutex_.AwaitWithDeadline(absl::Condition(&never), quiet);
  }
  const bool request = priority == Priority::kRequest;
  const uint64_t ticket = next_ticket_++;
  const auto called = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return now_serving_ == ticket; };
  waiting_requests_ += request ? 1 : 0;
  mutex_.Await(absl::Condition(&called));
  waiting_requests_ -= request ? 1 : 0;
  serving_request_ = request;
  return uncontested;
}

void Turnstile::Leave() {
  const absl::MutexLock lock(mutex_);
  if (serving_request_) last_request_end_ = absl::Now();
  ++now_serving_;
}

}  // namespace quern
