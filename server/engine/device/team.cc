#include "server/engine/device/team.h"

#include <algorithm>
#include <thread>
#include <utility>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace quern {
namespace {

#if defined(__x86_64__)
void Pause() { _mm_pause(); }
#elif defined(__aarch64__)
void Pause() { asm volatile("isb"); }
#endif

// `pastime` returns whether it had anything to do.
template <typename Condition, typename Pastime>
void SpinUntil(Condition done, Pastime pastime) {
  for (int spins = 1; !done(); ++spins) {
    if (!pastime()) Pause();
    // The thread that we wait for may need this core.
    if (spins % 256 == 0) std::this_thread::yield();
  }
}

// The worker whose task this thread is running, or -1.
thread_local int running_as = -1;

}  // namespace

bool Team::IsInTask() { return running_as >= 0; }

template <typename Condition>
bool Team::Work(uint32_t worker, Condition may_go_on) {
  const Loop loop = loop_;
  const auto start = std::chrono::steady_clock::now();
  running_as = static_cast<int>(worker);
  bool goes_on = true;
  for (uint32_t i = 0; i < shares_ && goes_on; ++i) {
    Seat& share = seats_[(worker + i) % shares_];
    while (share.next.load(std::memory_order_relaxed) < share.end &&
           !(loop.may_skip && abandoned_.load(std::memory_order_relaxed))) {
      goes_on = may_go_on();
      if (!goes_on) break;
      const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) loop.task(loop.closure, index, worker);
    }
  }
  running_as = -1;
  seats_[worker].busy += std::chrono::steady_clock::now() - start;
  return goes_on;
}

void Team::Run(const Loop& loop, absl::FunctionRef<void()> await_cores) {
  if (IsInTask() || loop.count <= 1) {
    const int outer = std::exchange(running_as, std::max(running_as, 0));
    for (int64_t index = 0; index < loop.count; ++index) loop.task(loop.closure, index, running_as);
    running_as = outer;
    return;
  }
  shares_ = std::max(size(), 1);
  const auto bound = [&](int64_t share) { return (loop.count * share + shares_ - 1) / shares_; };
  for (uint32_t i = 0; i < shares_; ++i) {
    seats_[i].next.store(bound(i), std::memory_order_relaxed);
    seats_[i].end = bound(i + 1);
  }
  loop_ = loop;
  ++loops_;
  ++epoch_;
  while (!Work(0, [this] { return size() > 0; })) await_cores();
  ++epoch_;
  SpinUntil([&] { return joined_ == 0; }, [&] { return FetchAhead(0); });
}

Team::Tally Team::TakeTally() {
  Tally tally{std::exchange(loops_, 0), std::exchange(seats_[0].busy, {})};
  for (Seat& seat : seats_) tally.by_helpers += std::exchange(seat.busy, {});
  return tally;
}

bool Team::FetchAhead(uint32_t worker) {
  // A few lines at a time, so that a new loop never waits long, and no more than a cache will keep.
  constexpr size_t kLineBytes = 64, kStepBytes = 8 * kLineBytes, kMaxBytes = 128 << 10;
  Seat& own = seats_[worker];
  const std::byte* expected = expected_.load(std::memory_order_relaxed);
  if (expected != std::exchange(own.fetching, expected)) own.fetched_bytes = 0;
  const size_t part = expected_bytes_.load(std::memory_order_relaxed) / std::max(size(), 1);
  // The size may still be that of an earlier expectation.
  if (expected == nullptr || own.fetched_bytes >= std::min(part, kMaxBytes)) return false;
  for (size_t line = 0; line < kStepBytes; line += kLineBytes)
    __builtin_prefetch(expected + worker * part + own.fetched_bytes + line, 0, 2);
  own.fetched_bytes += kStepBytes;
  return true;
}

void Team::Help(const std::atomic<uint32_t>& orders, uint32_t given) {
  const auto stays = [&] { return orders.load(std::memory_order_relaxed) == given; };
  // The helper that it replaces may still be finishing a task in the last free seat.
  uint32_t worker = 0;
  const auto take_seat = [&] {
    for (uint32_t i = 1; i < seats_.size() && worker == 0; ++i)
      worker = seats_[i].taken || seats_[i].taken.exchange(true) ? 0 : i;
    return worker != 0;
  };
  SpinUntil([&] { return !stays() || take_seat(); }, [] { return false; });
  if (worker == 0) return;
  for (uint32_t seen = 0; stays();) {
    SpinUntil([&] { return epoch_ != seen || !stays(); }, [&] { return FetchAhead(worker); });
    seen = epoch_;
    if (seen % 2 == 0) continue;
    // Announce, then look again: either the leader sees us or we see that the loop has closed.
    ++joined_;
    if (epoch_ == seen) Work(worker, stays);
    --joined_;
  }
  seats_[worker].taken = false;
}

}  // namespace quern
