#include "server/engine/plan_cache.h"

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

// Every element of a row of the result is 0.5 times the sum of that row of the input.
constexpr std::string_view kProduct =
    "input x -1,256\n const w 256,256\n y = MatMul x w\n output y";

class PlanCacheTest : public testing::Test {
 protected:
  std::shared_ptr<PlanCache> NewCache(Options options = {}) {
    options["tuning"] = "heuristic";
    return std::make_shared<PlanCache>(
        std::make_shared<PlanContext>(engine_, nullptr, Policy::Parse(options).value()),
        MakeGraph(kProduct));
  }
  static StageSignature Rows(int64_t rows) { return {{Dims{rows, 256}}}; }
  SharedPlan Get(int64_t rows) { return cache_->Get(Rows(rows)).value(); }
  int64_t held_bytes() { return engine_.cpu().memory().held_bytes(); }

  Engine engine_{{.plugin_folder = "plugins/cpu", .threads = 1, .limits = {.plans = 4}}};
  std::shared_ptr<PlanCache> cache_ = NewCache();
};

TEST_F(PlanCacheTest, GivesTheSamePlanAgain) { EXPECT_EQ(Get(5), Get(5)); }

TEST_F(PlanCacheTest, BindsNearSizesToOneOutline) {
  const SharedPlan first = Get(3000);
  EXPECT_EQ(Get(4000)->outline, first->outline);
  EXPECT_NE(Get(30000)->outline, first->outline);
  EXPECT_NE(Get(1)->outline, Get(2)->outline);
}

TEST_F(PlanCacheTest, ABoundPlanComputesItsOwnShape) {
  const SharedPlan sample = Get(9);
  for (int64_t rows : {2, 10, 33}) {
    const SharedPlan plan = Get(rows);
    ASSERT_EQ(plan->outline, sample->outline);
    std::vector<float> input, expected;
    for (int64_t row = 0; row < rows; ++row) {
      input.insert(input.end(), 256, static_cast<float>(row));
      expected.insert(expected.end(), 256, static_cast<float>(128 * row));
    }
    const void* inputs[] = {input.data()};
    std::vector<Output> outputs = plan->AllocateOutputs(plan->cpu->memory()).value();
    ASSERT_EQ(plan->Run(inputs, outputs), absl::OkStatus());
    const Tensor result = Tensor::FromBytes(outputs[0].type, outputs[0].data).value();
    EXPECT_THAT(result.values<float>(), testing::ElementsAreArray(expected));
  }
}

TEST_F(PlanCacheTest, ReproducibleModeSharesNoOutline) {
  cache_ = NewCache({{"reproducible", "true"}});
  const SharedPlan first = Get(5);
  EXPECT_NE(Get(6)->outline, first->outline);
}

TEST_F(PlanCacheTest, DropsTheLeastRecentlyUsedBeyondItsLimit) {
  const SharedPlan oldest = Get(2), reused = Get(3);
  for (int64_t rows : {4, 5, 3, 6, 7}) Get(rows);
  EXPECT_EQ(cache_->counts().plans, 4);
  EXPECT_EQ(Get(3), reused);
  EXPECT_NE(Get(2), oldest);
}

TEST_F(PlanCacheTest, KeepsADeclaredPlanThroughTrafficAndIdleness) {
  const SharedPlan declared = cache_->Declare(Rows(1), {.priority = Priority::kBackground}).value();
  for (int64_t rows = 2; rows < 12; ++rows) Get(rows);
  cache_->DropUnusedSince(absl::Now() + absl::Hours(1));
  EXPECT_EQ(cache_->counts().plans, 1);
  EXPECT_EQ(Get(1), declared);
}

TEST_F(PlanCacheTest, APreviewLeavesNothingBehind) {
  ASSERT_EQ(cache_->Preview(Rows(5), /*runnable=*/false).status(), absl::OkStatus());
  EXPECT_EQ(cache_->counts().plans + cache_->counts().outlines, 0);
  EXPECT_EQ(held_bytes(), 0);
}

TEST_F(PlanCacheTest, PackedWeightsOutlivePlansButNotTheModel) {
  const std::byte* const packed = Get(64)->WeightsAt(0).packed->data;
  const int64_t bytes = held_bytes();
  cache_->DropUnusedSince(absl::Now());
  ASSERT_EQ(cache_->counts().plans + cache_->counts().outlines, 0);
  EXPECT_EQ(held_bytes(), bytes);
  EXPECT_EQ(Get(64)->WeightsAt(0).packed->data, packed);
  cache_.reset();
  EXPECT_EQ(held_bytes(), 0);
}

TEST_F(PlanCacheTest, ModelsWithEqualWeightsShareThem) {
  const std::shared_ptr<PlanCache> other = NewCache();
  EXPECT_EQ(other->Get(Rows(64)).value()->WeightsAt(0).packed->data,
            Get(64)->WeightsAt(0).packed->data);
}

TEST_F(PlanCacheTest, RefusesWhatWouldNotFitAndKeepsNoneOfIt) {
  Get(64);
  const absl::Status status = cache_->Get(Rows(1 << 30)).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
  EXPECT_EQ(cache_->counts().plans, 1);
}

}  // namespace
}  // namespace quern
