#include "server/engine/device/thread_pool.h"

#include <pthread.h>

#include <algorithm>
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

ThreadPool::ThreadPool(int workers) : shares_(workers) {
  for (int worker = 1; worker < workers; ++worker) {
    threads_.emplace_back([this, worker] { Serve(worker); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  epoch_ += 2;
  epoch_.notify_all();
}

void ThreadPool::ParallelFor(int64_t count, QuernTask task, void* closure, Preemption* preemption) {
  if (running_as >= 0 || count == 1) {
    const int outer = std::exchange(running_as, std::max(running_as, 0));
    for (int64_t index = 0; index < count; ++index) task(closure, index, running_as);
    running_as = outer;
    return;
  }
  for (int worker = 0; worker < workers(); ++worker) {
    shares_[worker].next.store((count * worker + workers() - 1) / workers(),
                               std::memory_order_relaxed);
    shares_[worker].end = (count * (worker + 1) + workers() - 1) / workers();
  }
  RunShares({task, closure, preemption});
  while (std::ranges::any_of(shares_, [](const Share& share) { return share.next < share.end; })) {
    std::vector<std::pair<int64_t, int64_t>> remaining;
    remaining.reserve(shares_.size());
    for (const Share& share : shares_) remaining.emplace_back(share.next, share.end);
    preemption->Yield();
    for (int worker = 0; worker < workers(); ++worker) {
      std::tie(shares_[worker].next, shares_[worker].end) = remaining[worker];
    }
    RunShares({task, closure, preemption});
  }
}

bool ThreadPool::FetchAhead(uint32_t worker) {
  // A few lines at a time, so that a new loop never waits long, and no more than a cache will keep.
  constexpr size_t kLineBytes = 64, kStepBytes = 8 * kLineBytes, kMaxBytes = 128 << 10;
  Share& own = shares_[worker];
  const std::byte* expected = expected_.load(std::memory_order_relaxed);
  if (expected != std::exchange(own.fetching, expected)) own.fetched_bytes = 0;
  const size_t part = expected_bytes_.load(std::memory_order_relaxed) / shares_.size();
  if (own.fetched_bytes >= std::min(part, kMaxBytes)) return false;
  for (size_t line = 0; line < kStepBytes; line += kLineBytes)
    __builtin_prefetch(expected + worker * part + own.fetched_bytes + line, 0, 2);
  own.fetched_bytes += kStepBytes;
  return true;
}

void ThreadPool::RunShares(const Loop& loop) {
  loop_ = loop;
  resting_.store(false, std::memory_order_relaxed);
  ++epoch_;
  epoch_.notify_all();
  Work(0);
  ++epoch_;
  SpinUntil([&] { return joined_ == 0; }, [&] { return FetchAhead(0); });
}

void ThreadPool::Work(uint32_t worker) {
  const Loop loop = loop_;
  running_as = static_cast<int>(worker);
  for (size_t i = 0; i < shares_.size(); ++i) {
    Share& share = shares_[(worker + i) % shares_.size()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      if (loop.preemption != nullptr && loop.preemption->Requested()) break;
      const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) loop.task(loop.closure, index, worker);
    }
  }
  running_as = -1;
}

void ThreadPool::Serve(uint32_t worker) {
  pthread_setname_np(pthread_self(), "quern-worker");
  for (uint32_t seen = 0; !stopping_;) {
    SpinUntil([&] { return epoch_ != seen || resting_; }, [&] { return FetchAhead(worker); });
    epoch_.wait(seen);
    seen = epoch_;
    if (seen % 2 == 0) continue;
    // Announce, then look again: either the caller sees us or we see that the loop has closed.
    ++joined_;
    if (epoch_ == seen) Work(worker);
    --joined_;
  }
}

}  // namespace quern
