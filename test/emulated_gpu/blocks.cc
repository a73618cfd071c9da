#include "test/emulated_gpu/blocks.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <utility>

#include "test/emulated_gpu/controls.h"
#include "test/emulated_gpu/device_code.h"

uint3 threadIdx, blockIdx;

namespace quern::emulation {
namespace {

using JumpBuffer = std::array<void*, 5>;

// A thread with a stack of its own, which is kept for later blocks.
struct Fiber {
  JumpBuffer resume_at{};
  bool started = false, finished = false;
};

std::array<Fiber, 1024> fibers;
JumpBuffer scheduler;
const std::function<void()>* kernel = nullptr;
// Null while a thread runs on the scheduler's own stack.
Fiber* running = nullptr;

// swapcontext makes a system call each time, so it only starts a fiber. Sanitizers must not take
// these two for the end of a stack.
__attribute__((noinline, no_sanitize("address"))) void Jump(JumpBuffer& to) {
  __builtin_longjmp(to.data(), 1);
}
__attribute__((noinline, no_sanitize("address"))) void Switch(JumpBuffer& from, void (*leave)()) {
  if (__builtin_setjmp(from.data()) == 0) leave();
}

void Suspend() {
  Switch(running->resume_at, [] { Jump(scheduler); });
}

void ServeKernels() {
  while (true) {
    (*kernel)();
    running->finished = true;
    Suspend();
  }
}

// It never returns, so the guards around a sanitized frame would stay on the scheduler's stack.
__attribute__((no_sanitize("address"))) void EnterRunning() {
  if (std::exchange(running->started, true)) Jump(running->resume_at);
  constexpr size_t kStackBytes = 256 << 10;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, ServeKernels, 0);
  setcontext(&context);
}

// Returns whether it ended, rather than reached a barrier.
bool Advance(unsigned thread) {
  threadIdx.x = thread;
  running = &fibers[thread];
  running->finished = false;
  Switch(scheduler, EnterRunning);
  return std::exchange(running, nullptr)->finished;
}

void RunBlock(unsigned threads, bool backwards) {
  const auto nth = [&](unsigned i) { return backwards ? threads - 1 - i : i; };
  if (Advance(nth(0))) {
    // It met no barrier, so the others need no stacks.
    for (unsigned i = 1; i < threads; ++i) {
      threadIdx.x = nth(i);
      (*kernel)();
    }
    return;
  }
  for (bool finished = false;; finished = Advance(nth(0))) {
    for (unsigned i = 1; i < threads; ++i)
      Require(Advance(nth(i)) == finished, "only some of a block's threads reached a barrier");
    if (finished) return;
  }
}

}  // namespace

void Barrier() {
  Require(running != nullptr, "only some of a block's threads reached a barrier");
  Suspend();
}

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
  static bool backwards = false;
  kernel = &thread;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) RunBlock(threads, backwards = !backwards);
}

}  // namespace quern::emulation
