#include "server/engine/tuning/selection.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/tuning/test_data.h"
#include "server/engine/tuning/tournament.h"

namespace quern {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Outcome = Trial::Outcome;

const std::vector<Candidate>& Candidates() {
  static const std::vector<Candidate> candidates = {
      {.id = "other/boastful", .estimated_seconds = 1e-9},
      {.id = "cpu/naive", .attributes = QUERN_ALGORITHM_NAIVE | QUERN_ALGORITHM_REPRODUCIBLE},
      {.id = "cpu/slow", .attributes = QUERN_ALGORITHM_REPRODUCIBLE, .estimated_seconds = 2},
      {.id = "cpu/quick", .estimated_seconds = 1, .workspace_bytes = 2048, .packed_bytes = 1024},
      {.id = "cpu/fussy", .unusable_reason = "needs a 3x3 filter"},
  };
  return candidates;
}

std::vector<std::string> Ranked(const Constraints& constraints) {
  std::vector<std::string> ids;
  for (const Candidate* candidate : CandidateList(Rank(Candidates(), constraints).value()))
    ids.push_back(candidate->id);
  return ids;
}

std::string Chosen(const Trials& trials, const Constraints& constraints = {}) {
  return ChooseFromTrials(Rank(Candidates(), constraints).value(), trials)->candidate->id;
}

TEST(Selection, AnotherPluginsEstimateBeatsOnlyTheReference) {
  EXPECT_THAT(Ranked({}), ElementsAre("cpu/quick", "cpu/slow", "other/boastful", "cpu/naive"));
}

TEST(Selection, OnlyItsOwnPluginsEstimateMakesACandidateHopeless) {
  const std::vector<Candidate> candidates = {{.id = "cpu/best", .estimated_seconds = 1},
                                             {.id = "cpu/close", .estimated_seconds = 1.9},
                                             {.id = "cpu/far", .estimated_seconds = 2.1},
                                             {.id = "cpu/unknown"},
                                             {.id = "other/modest", .estimated_seconds = 9}};
  EXPECT_THAT(Hopefuls(Rank(candidates, {}).value()),
              testing::UnorderedElementsAre(candidates.data(), &candidates[1], &candidates[3],
                                            &candidates[4]));
}

TEST(Selection, ConstraintsBind) {
  EXPECT_THAT(Ranked({.required_attributes = QUERN_ALGORITHM_REPRODUCIBLE}),
              ElementsAre("cpu/slow", "cpu/naive"));
  EXPECT_EQ(Ranked({.workspace_limit_bytes = 2047})[0], "cpu/slow");
  EXPECT_EQ(Ranked({.available_bytes = 3071})[0], "cpu/slow");
  EXPECT_EQ(
      Ranked({.available_bytes = 2048, .is_packed = [](const Candidate&) { return true; }})[0],
      "cpu/quick");
  // A cached winner is bound too.
  EXPECT_EQ(Chosen({{"cpu/quick", Outcome::kTimed, 1}, {"cpu/slow", Outcome::kTimed, 9}},
                   {.workspace_limit_bytes = 0}),
            "cpu/slow");
}

TEST(Selection, TheErrorListsEveryCandidate) {
  const absl::Status status =
      Rank(Candidates(), {QUERN_ALGORITHM_NAIVE, {.attributes = QUERN_ALGORITHM_REPRODUCIBLE}})
          .status();
  for (const char* part :
       {"cpu/naive has the forbidden REPRODUCIBLE", "cpu/quick lacks the required NAIVE",
        "cpu/fussy needs a 3x3 filter", "other/boastful", "cpu/slow"}) {
    EXPECT_THAT(status.message(), HasSubstr(part));
  }
}

TEST(Selection, KeepsTheHeuristicUnlessClearlyBeaten) {
  EXPECT_EQ(Chosen({{"cpu/quick", Outcome::kTimed, 1}, {"cpu/slow", Outcome::kTimed, 0.98}}),
            "cpu/quick");
  EXPECT_EQ(Chosen({{"cpu/quick", Outcome::kTimed, 1}, {"other/boastful", Outcome::kTimed, 0.8}}),
            "other/boastful");
  EXPECT_EQ(Chosen({{"cpu/quick", Outcome::kWrongAnswer}}), "cpu/slow");
  EXPECT_EQ(Chosen({{"cpu/quick", Outcome::kTimed, 1}, {"cpu/gone", Outcome::kTimed, 0.1}}),
            "cpu/quick");
}

TEST(Selection, FewerBitsMustClearlyWin) {
  const std::vector<Candidate> candidates = {
      {.id = "cpu/rounds", .attributes = QUERN_ALGORITHM_REDUCED_PRECISION, .estimated_seconds = 1},
      {.id = "cpu/exact", .estimated_seconds = 2}};
  const auto chosen = [&](double rounding_seconds) {
    const Trials trials = {{"cpu/rounds", Outcome::kTimed, rounding_seconds},
                           {"cpu/exact", Outcome::kTimed, 1}};
    return ChooseFromTrials(Rank(candidates, {}).value(), trials)->candidate->id;
  };
  EXPECT_EQ(chosen(0.9), "cpu/rounds");
  EXPECT_EQ(chosen(0.98), "cpu/exact");
  EXPECT_EQ(chosen(1.02), "cpu/exact");
}

TEST(Tournament, InterleavesDropsTheSlowAndTakesMedians) {
  Tournament tournament(4);
  const double seconds[] = {1.0, 1.02, 10, 1.4};
  std::vector<size_t> order;
  while (const std::optional<size_t> next = tournament.Next()) {
    // The machine hiccups once, in the favourite's second run.
    tournament.Record(order.size() == 4 ? 50 : seconds[*next]);
    order.push_back(*next);
  }
  EXPECT_THAT(std::span(order).first(7), ElementsAre(0, 1, 2, 3, 0, 1, 3));
  EXPECT_EQ(std::ranges::count(order, 2), 1);
  EXPECT_EQ(std::ranges::count(order, 3), 3);
  EXPECT_EQ(std::ranges::count(order, 0), 9);
  EXPECT_EQ(tournament.MedianSeconds(0), 1.0);
}

TEST(Tournament, EndsWhenAllWithdraw) {
  Tournament tournament(2);
  tournament.Withdraw();
  tournament.Withdraw();
  EXPECT_EQ(tournament.Next(), std::nullopt);
  EXPECT_EQ(tournament.MedianSeconds(0), std::nullopt);
}

TEST(TestData, OneWrongElementIsAMismatchAndRoundingIsNot) {
  std::vector<float> expected(100'000);
  FillRandomly(DataType::kFloat32, std::as_writable_bytes(std::span(expected)), 1);
  std::vector<float> actual = expected;
  const auto mismatch = [&] {
    return DescribeMismatch(DataType::kFloat32, std::as_bytes(std::span(expected)),
                            std::as_bytes(std::span(actual)), /*product_error=*/0);
  };
  for (float& value : actual) value *= 1.00001F;
  EXPECT_EQ(mismatch(), "");
  actual[77] += 0.01F;
  EXPECT_THAT(mismatch(), HasSubstr("relative error"));
}

}  // namespace
}  // namespace quern
