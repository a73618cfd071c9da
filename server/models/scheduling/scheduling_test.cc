#include <list>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/models/scheduling/scheduler.h"

namespace quern {
namespace {

using absl::Milliseconds;
using testing::ElementsAre;

absl::Time At(int milliseconds) { return absl::UnixEpoch() + Milliseconds(milliseconds); }

struct TestQueue : RequestQueue {
  using RequestQueue::RequestQueue;

  absl::Status Add(QueuedRequest request) {
    return Push(requests.emplace_back(std::move(request)));
  }
  void AddBatches(std::initializer_list<int64_t> sizes) {
    for (int64_t samples : sizes) ASSERT_EQ(Add({.samples = samples}), absl::OkStatus());
  }
  // The sizes of the requests that run now.
  std::vector<int64_t> Pop(int now = 0) {
    std::vector<int64_t> sizes;
    const Batch batch = Next(At(now));
    if (batch.due > At(now)) return sizes;
    for (const QueuedRequest* request : batch.requests) {
      if (Remove(*request)) sizes.push_back(request->samples);
    }
    return sizes;
  }

  std::list<QueuedRequest> requests;
};

TEST(RequestQueue, BatchesWhatFitsInOrderAndOnlyEqualShapes) {
  TestQueue queue(QueueRules{.max_batch = 8});
  queue.AddBatches({3});
  ASSERT_EQ(queue.Add({.samples = 2, .sample_extents = {5}}), absl::OkStatus());
  queue.AddBatches({4, 6, 1});
  EXPECT_THAT(queue.Pop(), ElementsAre(3, 4));
  EXPECT_THAT(queue.Pop(), ElementsAre(2));
  EXPECT_THAT(queue.Pop(), ElementsAre(6, 1));
  EXPECT_TRUE(queue.empty());
}

TEST(RequestQueue, WaitsForAPreferredSizeButNoLongerThanTheDelay) {
  TestQueue queue(
      QueueRules{.max_batch = 8, .preferred_batches = {4}, .max_delay = Milliseconds(10)});
  queue.AddBatches({1, 2});
  EXPECT_THAT(queue.Pop(9), ElementsAre());
  queue.AddBatches({1, 3});
  EXPECT_THAT(queue.Pop(9), ElementsAre(1, 2, 1));
  EXPECT_THAT(queue.Pop(9), ElementsAre());
  EXPECT_THAT(queue.Pop(10), ElementsAre(3));
  ASSERT_EQ(queue.Add({.deadline = At(6)}), absl::OkStatus());
  EXPECT_EQ(queue.Next(At(0)).due, At(3));
}

TEST(RequestQueue, EachLevelHasItsPlaceLimitAndTimeout) {
  TestQueue queue(
      QueueRules{.max_size = 3,
                 .levels = 3,
                 .default_level = 2,
                 .usual = {.timeout = Milliseconds(5), .request_may_shorten_timeout = true},
                 .special = {{3, {.max_size = 1}}}});
  ASSERT_EQ(queue.Add({.priority = 3, .timeout = Milliseconds(1), .samples = 30}),
            absl::OkStatus());
  EXPECT_EQ(queue.requests.back().expiry, absl::InfiniteFuture());
  EXPECT_EQ(queue.Add({.priority = 3}).message(), "the queue is full: its limit is 1 requests");
  ASSERT_EQ(queue.Add({.priority = 9, .timeout = Milliseconds(7), .samples = 20}),
            absl::OkStatus());
  EXPECT_EQ(queue.requests.back().expiry, At(5));
  ASSERT_EQ(queue.Add({.priority = 1, .timeout = Milliseconds(1), .samples = 10}),
            absl::OkStatus());
  EXPECT_EQ(queue.requests.back().expiry, At(1));
  EXPECT_EQ(queue.Add({.priority = 1}).message(), "the queue is full: its limit is 3 requests");
  for (int64_t samples : {10, 20, 30}) EXPECT_THAT(queue.Pop(), ElementsAre(samples));
}

TEST(RequestQueue, RefusesAtOnceWhatWouldMissItsDeadline) {
  TestQueue queue(QueueRules{.levels = 2, .default_level = 2});
  for (int now = 0; int turn : {10, 10, 9000, 10, 10, 10, 10})
    queue.ObserveEnd(At(0), At(now += turn), 1);
  EXPECT_EQ(queue.Add({.deadline = At(1)}), absl::OkStatus());
  queue.AddBatches({1, 1, 1, 1, 1, 1, 1});
  EXPECT_EQ(queue.Add({.deadline = At(90)}).message(),
            "overloaded: an answer would take about 100 ms, and the deadline is in 90 ms");
  EXPECT_EQ(queue.Add({.deadline = At(165)}), absl::OkStatus());
  EXPECT_EQ(queue.Add({.priority = 1, .deadline = At(30)}), absl::OkStatus());
}

TEST(RequestQueue, BatchesThatEndInPairsCountAsOneEveryHalfTurn) {
  TestQueue queue(QueueRules{});
  for (int i = 2; i < 12; ++i) queue.ObserveEnd(At(0), At(i / 2 * 20), 2);
  queue.AddBatches({1, 1, 1, 1, 1, 1, 1});
  EXPECT_EQ(queue.Add({.deadline = At(90)}).message(),
            "overloaded: an answer would take about 100 ms, and the deadline is in 90 ms");
}

TEST(EffortLog, ScalesFromTheNearestClassAndDoubtsAnOutlier) {
  EffortLog log;
  EXPECT_EQ(log.Expect(10).work, absl::ZeroDuration());
  log.Record(10, {Milliseconds(8), 3});
  EXPECT_EQ(log.Expect(10).useful_cores, 3);
  EXPECT_EQ(log.Expect(12).work, Milliseconds(32));
  EXPECT_EQ(log.Expect(9).work, Milliseconds(4));
  log.Record(10, {Milliseconds(500), 3});
  EXPECT_EQ(log.Expect(10).work, Milliseconds(16));
}

struct AwaitedJob : Scheduler::Job {
  void Done() override { done.Notify(); }
  void Wait() const { done.WaitForNotification(); }

  absl::Notification done;
};

class SchedulerTest : public testing::Test {
 protected:
  Scheduler::Line LineNamed(char name) {
    return {{}, 1, [this, name](std::span<Scheduler::Job* const>, Effort) {
              if (order_.empty()) started_.Notify();
              gate_.WaitForNotification();
              order_ += name;
              return std::nullopt;
            }};
  }
  AwaitedJob& Submit(Scheduler::Line& line, absl::Time deadline = absl::InfiniteFuture()) {
    AwaitedJob& job = jobs_.emplace_back();
    job.deadline = deadline;
    scheduler_.Submit(line, job, /*may_block=*/false);
    return job;
  }

  absl::Notification started_, gate_;
  std::string order_;
  std::list<AwaitedJob> jobs_;
  Scheduler scheduler_{1, Scheduler::Lanes::kStreams};
};

TEST_F(SchedulerTest, ANewcomerDoesNotWaitBehindAnotherModelsBacklog) {
  Scheduler::Line busy = LineNamed('b'), quiet = LineNamed('q');
  for (int i = 0; i < 4; ++i) Submit(busy);
  started_.WaitForNotification();
  Submit(quiet);
  gate_.Notify();
  for (AwaitedJob& job : jobs_) job.Wait();
  EXPECT_EQ(order_, "bqbbb");
}

TEST_F(SchedulerTest, ALapsedJobIsRefusedWhileTheDeviceIsStillBusy) {
  Scheduler::Line line = LineNamed('a');
  AwaitedJob& running = Submit(line);
  started_.WaitForNotification();
  AwaitedJob& late = Submit(line, absl::Now());
  late.Wait();
  EXPECT_TRUE(absl::IsDeadlineExceeded(late.refusal));
  AwaitedJob& abandoned = jobs_.emplace_back();
  abandoned.has_left = [] { return true; };
  scheduler_.Submit(line, abandoned, /*may_block=*/false);
  gate_.Notify();
  running.Wait();
  abandoned.Wait();
  EXPECT_TRUE(absl::IsCancelled(abandoned.refusal));
  EXPECT_EQ(order_, "a");
}

// Each job runs until it is let go, and then reports that it took a second.
class CoreSchedulerTest : public testing::Test {
 protected:
  struct HeldJob : AwaitedJob {
    absl::Notification started, let_go;
    size_t batch_size = 0;
  };

  static Scheduler::Line NewLine(QueueRules rules = {}, int64_t most_at_once = INT64_MAX) {
    return {std::move(rules), most_at_once, [](std::span<Scheduler::Job* const> jobs, Effort) {
              auto& first = static_cast<HeldJob&>(*jobs[0]);
              first.batch_size = jobs.size();
              first.started.Notify();
              first.let_go.WaitForNotification();
              return Effort{absl::Seconds(1)};
            }};
  }
  HeldJob& Submit(Scheduler::Line& line, uint64_t priority = 0, int64_t input_bytes = 1 << 20) {
    HeldJob& job = jobs_.emplace_back();
    job.priority = priority;
    job.input_bytes = input_bytes;
    scheduler_.Submit(line, job, /*may_block=*/false);
    return job;
  }
  static bool Starts(HeldJob& job) {
    return job.started.WaitForNotificationWithTimeout(absl::Seconds(60));
  }
  static bool Waits(HeldJob& job) {
    return !job.started.WaitForNotificationWithTimeout(Milliseconds(50));
  }
  void FinishAll() {
    for (HeldJob& job : jobs_) job.let_go.Notify();
    for (HeldJob& job : jobs_) job.Wait();
  }

  std::list<HeldJob> jobs_;
  Scheduler scheduler_{2, Scheduler::Lanes::kCores};
};

TEST_F(CoreSchedulerTest, OnlyAMuchShorterBatchStartsBesideFullLanes) {
  Scheduler::Line slow = NewLine(), quick = NewLine();
  EXPECT_TRUE(Starts(Submit(slow)) && Starts(Submit(slow)));
  EXPECT_TRUE(Waits(Submit(slow)));
  EXPECT_TRUE(Starts(Submit(quick)));
  FinishAll();
}

TEST_F(CoreSchedulerTest, AShortBatchOvertakesItsOwnModelsButNotOfAHigherPriority) {
  Scheduler::Line line = NewLine({.levels = 2});
  EXPECT_TRUE(Starts(Submit(line, 1)) && Starts(Submit(line, 1)));
  EXPECT_TRUE(Waits(Submit(line, 2, 16)));
  EXPECT_TRUE(Starts(Submit(line, 1, 16)));
  FinishAll();
}

TEST_F(CoreSchedulerTest, ALineKeepsToItsCap) {
  Scheduler::Line line = NewLine({}, 1);
  EXPECT_TRUE(Starts(Submit(line)));
  EXPECT_TRUE(Waits(Submit(line, 0, 16)));
  FinishAll();
}

TEST_F(CoreSchedulerTest, ASecondBatchStartsOnlyWhenItIsFull) {
  Scheduler::Line line = NewLine({.max_batch = 2});
  EXPECT_TRUE(Starts(Submit(line)));
  HeldJob& second = Submit(line);
  EXPECT_TRUE(Waits(second));
  Submit(line);
  EXPECT_TRUE(Starts(second));
  EXPECT_EQ(second.batch_size, 2);
  FinishAll();
}

}  // namespace
}  // namespace quern
