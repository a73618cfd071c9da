#include "server/engine/device/roster.h"

#include <list>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

using absl::Milliseconds;
using testing::Each;
using testing::ElementsAre;
using Claim = Roster::Run;

Topology Machine(int nodes, int caches_in_a_node, int cores_in_a_cache) {
  Topology topology;
  for (int i = 0; i < nodes * caches_in_a_node; ++i)
    topology.domains.push_back({i / caches_in_a_node, cores_in_a_cache});
  return topology;
}

// A roster with a clock that moves only when it is told to.
struct Stage {
  explicit Stage(const Topology& machine) : topology(machine), roster(machine) {}

  Claim& Add(absl::Duration work, int useful_cores = INT_MAX,
             Priority::Level level = Priority::kRequest) {
    Claim& run = runs.emplace_back();
    run.level = level;
    run.expected = {work, useful_cores};
    roster.Add(run, now);
    Assign();
    return run;
  }
  void Remove(Claim& run) {
    roster.Remove(run, now);
    runs.remove_if([&](const Claim& other) { return &other == &run; });
    Assign();
  }
  // It assigns the cores when the roster asks for that, and at the end.
  void Pass(absl::Duration time) {
    for (const absl::Time end = now + time; now < end; Assign()) now = std::min(review, end);
  }
  void Assign() {
    review = roster.Assign(now);
    ASSERT_GT(review, now);
    std::vector<int> taken(topology.domains.size());
    for (const Claim& run : runs) {
      std::set<int> nodes;
      for (size_t i = 0; i < taken.size(); ++i) {
        taken[i] += run.cores_by_domain[i];
        if (run.cores_by_domain[i] > 0) nodes.insert(topology.domains[i].node);
        ASSERT_LE(taken[i], topology.domains[i].cores);
      }
      ASSERT_LE(nodes.size(), 1);
      ASSERT_EQ(run.size, std::reduce(run.cores_by_domain.begin(), run.cores_by_domain.end()));
      ASSERT_TRUE(run.size == 0 || run.cores_by_domain[run.home] > 0);
      ASSERT_TRUE(!run.needs_full_team || run.size % topology.CoresOfLargestNode() == 0);
    }
  }
  std::vector<int> Sizes() const {
    std::vector<int> sizes;
    for (const Claim& run : runs) sizes.push_back(run.size);
    return sizes;
  }

  const Topology topology;
  Roster roster;
  std::list<Claim> runs;
  absl::Time now = absl::UnixEpoch(), review;
};

int64_t DomainsOf(const Claim& run) {
  return std::ranges::count_if(run.cores_by_domain, [](int cores) { return cores > 0; });
}

class OnEachMachine : public testing::TestWithParam<Topology> {
 protected:
  Stage stage_{GetParam()};
  const int cores_ = GetParam().Cores(), node_ = GetParam().CoresOfLargestNode(),
            cache_ = GetParam().CoresOfLargestDomain();
};

TEST_P(OnEachMachine, ALoneRequestGetsTheCoresThatHelpIt) {
  for (const int useful : {1, 3, cache_, INT_MAX}) {
    Claim& run = stage_.Add(Milliseconds(10), useful);
    EXPECT_EQ(run.size, std::min(useful, node_));
    EXPECT_EQ(DomainsOf(run), (run.size + cache_ - 1) / cache_);
    stage_.Remove(run);
  }
}

TEST_P(OnEachMachine, ARequestThatOutlastsItsEstimateGetsAWholeNode) {
  const Claim& run = stage_.Add(absl::Microseconds(20), 1);
  stage_.Pass(Milliseconds(10));
  EXPECT_EQ(run.size, node_);
}

TEST_P(OnEachMachine, TeamsAreEqualAndUseEveryCore) {
  const int64_t domains = std::ssize(GetParam().domains);
  for (int count = 1; count <= cores_; ++count) {
    stage_.Add(Milliseconds(50));
    const std::vector<int> sizes = stage_.Sizes();
    const auto [least, most] = std::ranges::minmax(sizes);
    ASSERT_EQ(std::reduce(sizes.begin(), sizes.end()), std::min(cores_, count * node_)) << count;
    // They can differ only by what whole domains and whole cores force.
    ASSERT_LE(most, 2 * least) << count;
    if (cores_ % count == 0 &&
        (count % domains == 0 || node_ % (cores_ / count) + (cores_ / count) % cache_ == 0)) {
      ASSERT_EQ(most, least) << count;
    }
    for (const Claim& run : stage_.runs)
      ASSERT_TRUE(count < domains || DomainsOf(run) == 1) << count;
  }
  stage_.Add(Milliseconds(50));
  EXPECT_EQ(stage_.runs.back().size, 0);
}

TEST_P(OnEachMachine, TeamsStayWhereTheyAreWhileOthersComeAndGo) {
  for (int i = 0; i < cores_; ++i) stage_.Add(Milliseconds(50));
  const int home = stage_.runs.back().home;
  for (const Claim& watched = stage_.runs.back(); &stage_.runs.front() != &watched;) {
    stage_.Remove(stage_.runs.front());
    stage_.Add(Milliseconds(50));
    ASSERT_EQ(watched.home, home);
  }
}

TEST_P(OnEachMachine, AShortRequestTakesWhatItWantsAtOnce) {
  for (int i = 0; i < cores_; ++i) stage_.Add(Milliseconds(300));
  Claim& quick = stage_.Add(Milliseconds(2), 4);
  EXPECT_EQ(quick.size, 4);
  stage_.Remove(quick);
  EXPECT_THAT(stage_.Sizes(), Each(1));
}

TEST_P(OnEachMachine, LongRunsAndLoadsGoOnThoughShortRequestsNeverStop) {
  const Claim& slow = stage_.Add(absl::Seconds(10));
  const Claim& load = stage_.Add({}, INT_MAX, Priority::kBackground);
  const Claim& idle = stage_.Add({}, INT_MAX, Priority::kIdle);
  for (int i = 0; i < cores_; ++i) stage_.Add(Milliseconds(2));
  for (int millisecond = 0; millisecond < 400; ++millisecond) {
    stage_.Pass(Milliseconds(1));
    stage_.Remove(*std::next(stage_.runs.begin(), 3));
    stage_.Add(Milliseconds(2));
    ASSERT_LE(slow.size + load.size, cores_ / 2 + 1);
    // Those that were there all along would otherwise come to count as long.
    for (Claim& run : stage_.runs) {
      if (run.expected.work == Milliseconds(2)) run.held = {};
    }
  }
  EXPECT_GE(slow.held, Milliseconds(80));
  EXPECT_LE(slow.held, Milliseconds(120));
  EXPECT_GE(load.held, Milliseconds(10));
  EXPECT_EQ(idle.held, absl::ZeroDuration());
}

TEST_P(OnEachMachine, RandomTrafficNeverBreaksTheRulesOrStarvesARequest) {
  std::mt19937 random(1);
  for (int step = 0; step < 1000 && !HasFatalFailure(); ++step) {
    if (random() % 16 >= stage_.runs.size()) {
      const auto level =
          static_cast<Priority::Level>(std::max<int>(0, static_cast<int>(random() % 8) - 5));
      stage_.Add(Milliseconds(1 << random() % 10), 1 << random() % 8, level).needs_full_team =
          level != Priority::kRequest && random() % 2 == 0;
      stage_.Assign();
    } else {
      stage_.Remove(
          *std::next(stage_.runs.begin(), static_cast<int>(random() % stage_.runs.size())));
    }
    stage_.Pass(absl::Microseconds(random() % 2000));
  }
  std::map<const Claim*, absl::Duration> before;
  for (const Claim& run : stage_.runs) before[&run] = run.held;
  stage_.Pass(Milliseconds(50));
  for (const Claim& run : stage_.runs)
    EXPECT_TRUE(run.level != Priority::kRequest || run.held > before[&run]);
}

INSTANTIATE_TEST_SUITE_P(Roster, OnEachMachine,
                         testing::Values(Machine(1, 1, 8), Machine(1, 2, 8), Machine(2, 1, 28),
                                         Machine(1, 8, 8), Machine(4, 4, 6), Machine(2, 12, 8)),
                         [](const auto& info) {
                           return absl::StrCat(info.param.Cores(), "Cores");
                         });

TEST(Roster, RequestsOfOneLengthNeverPauseForEachOther) {
  Stage stage(Machine(1, 1, 2));
  stage.Add(Milliseconds(100));
  stage.Pass(Milliseconds(45));
  stage.Add(Milliseconds(60));
  EXPECT_THAT(stage.Sizes(), ElementsAre(1, 1));
}

TEST(Roster, ARequestOfUnknownLengthStepsAsideOnceItProvesLong) {
  Stage stage(Machine(1, 1, 2));
  stage.Add({});
  stage.Pass(Milliseconds(30));
  stage.Add(Milliseconds(2));
  EXPECT_THAT(stage.Sizes(), ElementsAre(0, 2));
}

TEST(Roster, BackgroundWorkTakesWhatIsLeftOneAfterAnother) {
  Stage stage(Machine(1, 1, 8));
  stage.Add(Milliseconds(100), 3);
  Claim& first = stage.Add({}, INT_MAX, Priority::kBackground);
  stage.Add({}, INT_MAX, Priority::kBackground);
  EXPECT_THAT(stage.Sizes(), ElementsAre(3, 5, 0));
  first.needs_full_team = true;
  stage.Assign();
  EXPECT_THAT(stage.Sizes(), ElementsAre(3, 0, 5));
  stage.Pass(Milliseconds(51));
  EXPECT_THAT(stage.Sizes(), ElementsAre(0, 8, 0));
}

TEST(Roster, IdleWorkWaitsForQuiet) {
  Stage stage(Machine(1, 1, 8));
  Claim& request = stage.Add(Milliseconds(1), 1);
  const Claim& idle = stage.Add({}, INT_MAX, Priority::kIdle);
  stage.Remove(request);
  stage.Pass(Milliseconds(19));
  EXPECT_EQ(idle.size, 0);
  stage.Pass(Milliseconds(5));
  EXPECT_EQ(idle.held, Milliseconds(4));
}

}  // namespace
}  // namespace quern
