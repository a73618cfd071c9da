#include "server/engine/device/cpu.h"

#include <algorithm>
#include <limits>

#include "absl/synchronization/notification.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/device/host_memory.h"

namespace quern {
namespace {

TEST(Cpu, RunsEachTaskOnceWithAWorkerOfItsOwn) {
  constexpr int kThreads = 4;
  Cpu device({}, kThreads, 0);
  struct State {
    std::vector<std::atomic<int>> runs;
    std::atomic<int> busy[kThreads] = {};
    std::atomic<bool> shared_a_worker = false;
  };
  for (int count = 0; count < 300; ++count) {
    State state{std::vector<std::atomic<int>>(count)};
    CpuTurn turn(device, Priority::kRequest);
    const QuernCall call = turn.Call(nullptr, nullptr, nullptr, nullptr);
    const QuernTask task = [](void* closure, int64_t index, uint32_t worker) {
      auto& own = *static_cast<State*>(closure);
      if (++own.busy[worker] != 1) own.shared_a_worker = true;
      ++own.runs[index];
      --own.busy[worker];
    };
    call.parallel_for(call.host, count, task, &state);
    ASSERT_EQ(std::count(state.runs.begin(), state.runs.end(), 1), count);
    ASSERT_FALSE(state.shared_a_worker);
  }
}

TEST(Cpu, NestedLoopsRunInline) {
  Cpu device({}, 3, 0);
  CpuTurn turn(device, Priority::kRequest);
  std::atomic<int> inline_runs = 0;
  turn.ParallelFor(10, [&](int64_t) {
    const std::thread::id outer = std::this_thread::get_id();
    turn.ParallelFor(7,
                     [&](int64_t) { inline_runs += std::this_thread::get_id() == outer ? 1 : 0; });
  });
  EXPECT_EQ(inline_runs, 70);
}

TEST(Cpu, KeepsSubnormals) {
  Cpu device({}, 2, 0);
  volatile float smallest_normal = std::numeric_limits<float>::min();
  std::atomic<int> kept = 0;
  CpuTurn(device, Priority::kRequest).ParallelFor(1000, [&](int64_t) {
    kept += smallest_normal / 2 > 0 ? 1 : 0;
  });
  EXPECT_EQ(kept, 1000);
}

TEST(Cpu, ARequestInterruptsBackgroundWorkWhichThenResumes) {
  Cpu device({}, 2, 0);
  absl::Notification started, served;
  std::jthread request([&] {
    started.WaitForNotification();
    CpuTurn(device, Priority::kRequest).ParallelFor(5, [](int64_t) {});
    served.Notify();
  });
  // The tasks dawdle until the request has been served, which it can be only in their midst.
  std::vector<std::atomic<int>> runs(20'000);
  CpuTurn turn(device, Priority::kBackground);
  turn.ParallelFor(std::ssize(runs), [&](int64_t index) {
    if (index == 0) started.Notify();
    ++runs[index];
    served.WaitForNotificationWithTimeout(absl::Milliseconds(1));
  });
  EXPECT_TRUE(turn.interrupted());
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), runs.size());
}

std::byte* ArenaFor(Cpu& cpu, Priority priority, int64_t bytes) {
  return CpuTurn(cpu, priority).Arena(bytes).value();
}

TEST(Cpu, BackgroundWorkHasItsOwnArenaAndLeavesTheLargerWarm) {
  Cpu cpu({}, 1, 8 << 20);
  std::byte* const kept = ArenaFor(cpu, Priority::kRequest, 2 << 20);
  EXPECT_NE(ArenaFor(cpu, Priority::kBackground, 1 << 20), kept);
  EXPECT_EQ(ArenaFor(cpu, Priority::kRequest, 1 << 20), kept);
  std::byte* const larger = ArenaFor(cpu, Priority::kBackground, 3 << 20);
  EXPECT_EQ(cpu.memory().used_bytes(), 3 << 20);
  EXPECT_EQ(ArenaFor(cpu, Priority::kRequest, 3 << 20), larger);
}

TEST(Cpu, TheKeptArenaMakesWayOnlyIfThatIsEnough) {
  Cpu cpu({}, 1, 4 << 20);
  ArenaFor(cpu, Priority::kRequest, 3 << 20);
  EXPECT_FALSE(cpu.memory().Reserve(5 << 20, "too much").ok());
  EXPECT_EQ(cpu.memory().used_bytes(), 3 << 20);
  EXPECT_TRUE(cpu.memory().Reserve(2 << 20, "a request").ok());
  EXPECT_EQ(cpu.memory().used_bytes(), 0);
}

TEST(Cpu, AnArenaInUseMakesWayOnceItsRunEnds) {
  Cpu cpu({}, 1, 4 << 20);
  {
    CpuTurn turn(cpu, Priority::kRequest);
    std::byte* const arena = turn.Arena(3 << 20).value();
    EXPECT_FALSE(cpu.memory().Reserve(2 << 20, "a request").ok());
    std::fill_n(arena, 3 << 20, std::byte{1});
  }
  EXPECT_EQ(cpu.memory().used_bytes(), 0);
}

TEST(Cpu, ArenasThatComeAndGoNeverChangeWhatIsAvailable) {
  Cpu cpu({}, 1, 8 << 20);
  const Reservation held = cpu.memory().Reserve(1 << 20, "weights").value();
  std::atomic<bool> done = false;
  const std::jthread runs([&] {
    for (int i = 0; i < 2000; ++i) {
      ArenaFor(cpu, Priority::kRequest, 4 << 20);
      cpu.ReleaseArenas();
    }
    done = true;
  });
  while (!done) ASSERT_EQ(cpu.AvailableBytes(), 7 << 20);
}

TEST(Turnstile, CancelledIdleWorkGetsInThoughRequestsNeverStop) {
  Turnstile turnstile;
  turnstile.Enter(Priority::kRequest);
  const std::jthread traffic([&](const std::stop_token& stop) {
    for (turnstile.Leave(); !stop.stop_requested(); turnstile.Leave())
      turnstile.Enter(Priority::kRequest);
  });
  int asked = 0;
  const std::function<bool()> cancelled = [&] { return ++asked > 0; };
  turnstile.Enter({Priority::kIdle, &cancelled});
  turnstile.Leave();
  EXPECT_EQ(asked, 1);
}

TEST(Turnstile, RequestsShareItButNotWithOneThatComesAlone) {
  Turnstile turnstile(3);
  turnstile.Enter(Priority::kRequest, /*alone=*/false);
  turnstile.Enter(Priority::kRequest, /*alone=*/false);
  std::atomic<int> inside = 2;
  std::jthread loner([&] {
    turnstile.Enter(Priority::kRequest, /*alone=*/true);
    EXPECT_EQ(inside, 0);
    turnstile.Leave();
  });
  while (!turnstile.RequestWaiting()) std::this_thread::yield();
  for (int i = 0; i < 2; ++i) {
    --inside;
    turnstile.Leave();
  }
}

TEST(MemoryBudget, RefusesWithTheFiguresAndRefunds) {
  MemoryBudget budget(4 << 20, HostMemory());
  {
    const Allocation held = budget.Allocate(3 << 20, "one").value();
    EXPECT_EQ(budget.Reserve(2 << 20, "another").status(),
              absl::ResourceExhaustedError("no memory for another: it needs 2.0 MiB, and 3.0 MiB "
                                           "of the limit of 4.0 MiB is in use"));
  }
  EXPECT_EQ(budget.used_bytes(), 0);
}

TEST(MemoryBudget, ParsesSizes) {
  EXPECT_EQ(ParseBytes("4096").value(), 4096);
  EXPECT_EQ(ParseBytes("1.5 GiB").value(), 3 << 29);
  EXPECT_EQ(ParseBytes("64k").value(), 64 << 10);
  for (const char* text : {"", "-1", "MB", "nan", "1e30", "12 parsecs"})
    EXPECT_FALSE(ParseBytes(text).ok()) << text;
}

}  // namespace
}  // namespace quern
