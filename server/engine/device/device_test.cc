#include "server/engine/device/cpu.h"

#include <algorithm>
#include <limits>

#include "absl/synchronization/notification.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/device/host_memory.h"
#include "server/engine/device/turnstile.h"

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

// Threads come and go between the teams all the while.
TEST(Cpu, TeamsSideBySideRunEachTaskOnceWithAWorkerOfItsOwn) {
  constexpr int kThreads = 8;
  for (const char* machine : {"core:8 pu:1", "l3:2 core:4 pu:1", "numa:2 core:4 pu:1"}) {
    setenv("HWLOC_SYNTHETIC", machine, 1);
    Cpu device({}, kThreads, 0);
    unsetenv("HWLOC_SYNTHETIC");
    struct State {
      std::vector<int> runs = std::vector<int>(40);
      int scratch[kThreads] = {};
      uint32_t workers;
    };
    const auto client = [&](int number) {
      for (int round = 0; round < 30; ++round) {
        State state{.workers = static_cast<uint32_t>(device.workers())};
        const Effort effort{absl::Milliseconds(number % 2 == 0 ? 1 : 100), 1 + round % kThreads};
        CpuTurn turn(device,
                     {number < 9 ? Priority::kRequest : Priority::kBackground, nullptr, effort});
        const QuernTask task = [](void* closure, int64_t index, uint32_t worker) {
          auto& own = *static_cast<State*>(closure);
          ASSERT_LT(worker, own.workers);
          ASSERT_EQ(own.scratch[worker]++, 0);
          if (index % 8 == 0) std::this_thread::yield();
          ++own.runs[index];
          --own.scratch[worker];
        };
        for (int loop = 1; loop <= 3; ++loop) {
          const QuernCall call = turn.Call(nullptr, nullptr, nullptr, nullptr);
          call.parallel_for(call.host, std::ssize(state.runs), task, &state);
          ASSERT_THAT(state.runs, testing::Each(loop));
        }
      }
    };
    std::vector<std::jthread> clients;
    clients.reserve(10);
    for (int number = 0; number < 10; ++number) clients.emplace_back(client, number);
  }
}

TEST(Cpu, ARequestDisturbsATimingWhichThenResumes) {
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
  const auto work = [&] {
    turn.ParallelFor(std::ssize(runs), [&](int64_t index) {
      if (index == 0 && !started.HasBeenNotified()) started.Notify();
      ++runs[index];
      served.WaitForNotificationWithTimeout(absl::Milliseconds(1));
    });
    return absl::OkStatus();
  };
  turn.PrepareToTime({});
  EXPECT_EQ(turn.Seconds(work, false).value(), std::nullopt);
  turn.PrepareToTime({});
  EXPECT_NE(turn.Seconds(work, false).value(), std::nullopt);
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 2), runs.size());
}

TEST(Cpu, OnlyALoopThatAllowsItStopsWhenItIsAbandoned) {
  Cpu device({}, 2, 0);
  struct State {
    std::atomic<int> runs = 0;
    QuernCall call;
  } state;
  const std::function<bool()> cancelled = [&] { return state.runs > 0; };
  CpuTurn turn(device, {Priority::kRequest, &cancelled});
  state.call = turn.Call(nullptr, nullptr, nullptr, nullptr);
  const QuernTask task = [](void* closure, int64_t, uint32_t) {
    auto& own = *static_cast<State*>(closure);
    for (++own.runs; own.call.is_abandoned(own.call.host) == 0;) std::this_thread::yield();
  };
  EXPECT_NE(state.call.parallel_for_unless_abandoned(state.call.host, 100, task, &state), 0);
  EXPECT_LE(state.runs.exchange(0), 2);
  state.call.parallel_for(state.call.host, 100, task, &state);
  EXPECT_EQ(state.runs, 100);
}

TEST(Cpu, CancelledIdleWorkGetsInThoughARequestNeverEnds) {
  Cpu device({}, 1, 0);
  const CpuTurn request(device, Priority::kRequest);
  const std::function<bool()> cancelled = [] { return true; };
  bool got_in = false;
  std::jthread([&] {
    CpuTurn(device, {Priority::kIdle, &cancelled}).ParallelFor(1, [&](int64_t) { got_in = true; });
  }).join();
  EXPECT_TRUE(got_in);
}

TEST(Cpu, MoreCoresAreUsefulToLongerLoops) {
  const auto useful = [](absl::Duration work, int64_t loops) {
    return CpuTurn::Usage{.parallel_work = work, .loops = loops}.effort().useful_cores;
  };
  EXPECT_EQ(useful(absl::Microseconds(20), 3), 1);
  EXPECT_EQ(useful(absl::Milliseconds(8), 60), 20);
  EXPECT_EQ(useful(absl::Milliseconds(8), 4000), 3);
}

std::byte* ArenaFor(Cpu& cpu, int64_t bytes) { return cpu.arenas().Take(bytes).value().get(); }

TEST(Cpu, KeepsAnArenaForEachRunAtOnceAndThenOnlyTheLargest) {
  Cpu cpu({}, 1, 8 << 20);
  std::byte *small = nullptr, *large = nullptr;
  {
    const ArenaPool::Loan held = cpu.arenas().Take(3 << 20).value();
    large = held.get();
    small = ArenaFor(cpu, 1 << 20);
  }
  EXPECT_EQ(ArenaFor(cpu, 1 << 10), small);
  EXPECT_EQ(ArenaFor(cpu, 2 << 20), large);
  EXPECT_EQ(cpu.memory().used_bytes(), 4 << 20);
  cpu.arenas().KeepOnlyLargest();
  EXPECT_EQ(cpu.memory().used_bytes(), 3 << 20);
}

TEST(Cpu, ALoadWaitsForAnArenaThatIsInItsWay) {
  Cpu cpu({}, 1, 4 << 20);
  std::optional<ArenaPool::Loan> held(cpu.arenas().Take(3 << 20).value());
  EXPECT_TRUE(absl::IsResourceExhausted(cpu.arenas().TakeOrWait(5 << 20).status()));
  const std::jthread waiter([&] { EXPECT_TRUE(cpu.arenas().TakeOrWait(2 << 20).ok()); });
  held.reset();
}

TEST(Cpu, TheKeptArenaMakesWayOnlyIfThatIsEnough) {
  Cpu cpu({}, 1, 4 << 20);
  ArenaFor(cpu, 3 << 20);
  EXPECT_FALSE(cpu.memory().Reserve(5 << 20, "too much").ok());
  EXPECT_EQ(cpu.memory().used_bytes(), 3 << 20);
  EXPECT_TRUE(cpu.memory().Reserve(2 << 20, "a request").ok());
  EXPECT_EQ(cpu.memory().used_bytes(), 0);
}

TEST(Cpu, AnArenaInUseMakesWayOnceItsRunEnds) {
  Cpu cpu({}, 1, 4 << 20);
  {
    const ArenaPool::Loan arena = cpu.arenas().Take(3 << 20).value();
    EXPECT_FALSE(cpu.memory().ForRequest().Reserve(2 << 20, "a request").ok());
    std::fill_n(arena.get(), 3 << 20, std::byte{1});
  }
  EXPECT_EQ(cpu.memory().used_bytes(), 0);
}

TEST(Cpu, WeightsThatOnlyAnotherRequestIsInTheWayOfAreAPassingShortage) {
  Cpu cpu({}, 1, 8 << 20);
  MemoryBudget other = cpu.memory().ForRequest(), own = cpu.memory().ForRequest();
  const Reservation theirs = other.Reserve(4 << 20, "a request").value();
  const absl::Status refusal = cpu.memory().Reserve(6 << 20, "weights").status();
  EXPECT_TRUE(absl::IsUnavailable(own.AsOwnRefusal(refusal)));
  EXPECT_TRUE(absl::IsResourceExhausted(other.AsOwnRefusal(refusal)));
}

TEST(Cpu, ArenasThatComeAndGoNeverChangeWhatIsAvailable) {
  Cpu cpu({}, 1, 8 << 20);
  const Reservation held = cpu.memory().Reserve(1 << 20, "weights").value();
  std::atomic<bool> done = false;
  const std::jthread runs([&] {
    for (int i = 0; i < 2000; ++i) {
      ArenaFor(cpu, 4 << 20);
      cpu.ReleaseArenas();
    }
    done = true;
  });
  while (!done) ASSERT_EQ(cpu.AvailableBytes(), 7 << 20);
}

TEST(Turnstile, CancelledIdleWorkGetsInThoughRequestsNeverStop) {
  Turnstile turnstile(1);
  turnstile.Enter(Priority::kRequest, /*alone=*/true);
  const std::jthread traffic([&](const std::stop_token& stop) {
    for (turnstile.Leave(); !stop.stop_requested(); turnstile.Leave())
      turnstile.Enter(Priority::kRequest, /*alone=*/true);
  });
  int asked = 0;
  const std::function<bool()> cancelled = [&] { return ++asked > 0; };
  turnstile.Enter({Priority::kIdle, &cancelled}, /*alone=*/true);
  turnstile.Leave();
  EXPECT_EQ(asked, 1);
}

TEST(Turnstile, RequestsShareItButNotWithOneThatComesAlone) {
  Turnstile turnstile(3);
  turnstile.Enter(Priority::kRequest, /*alone=*/false);
  turnstile.Enter(Priority::kRequest, /*alone=*/false);
  std::atomic<int> inside = 2;
  absl::Notification arriving;
  std::jthread loner([&] {
    arriving.Notify();
    turnstile.Enter(Priority::kRequest, /*alone=*/true);
    EXPECT_EQ(inside, 0);
    turnstile.Leave();
  });
  arriving.WaitForNotification();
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

TEST(MemoryBudget, ARequestIsToldToRetryOnlyIfOthersAreInItsWay) {
  MemoryBudget budget(8 << 20, HostMemory());
  const Reservation weights = budget.Reserve(2 << 20, "weights").value();
  MemoryBudget own = budget.ForRequest(), other = budget.ForRequest();
  const Reservation input = own.Reserve(1 << 20, "an input").value();
  const Allocation theirs = other.Allocate(4 << 20, "an input").value();
  const absl::Status later = own.Reserve(5 << 20, "an output").status();
  EXPECT_TRUE(absl::IsUnavailable(later) && MemoryBudget::IsPassingShortage(later));
  EXPECT_EQ(own.Reserve(6 << 20, "an output").status(),
            absl::ResourceExhaustedError("no memory for an output: it needs 6.0 MiB, and 3.0 MiB "
                                         "of the limit of 8.0 MiB is in use"));
  const Reservation arena = own.Borrow(1 << 20);
  EXPECT_TRUE(absl::IsResourceExhausted(own.Reserve(5 << 20, "an output").status()));
  EXPECT_EQ(budget.held_bytes(), 2 << 20);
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
