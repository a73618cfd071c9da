#include "server/tracing/tracer.h"

#include <algorithm>

#include "gtest/gtest.h"

namespace quern {
namespace {

struct RecordingSink final : TraceSink {
  bool Continues(const CallerContext&) const override { return false; }
  void Write(TraceRecord record) override { records.push_back(std::move(record)); }
  void EndCount() override { records_when_a_count_ended.push_back(records.size()); }

  std::vector<TraceRecord> records;
  std::vector<size_t> records_when_a_count_ended;
};

class TracerTest : public testing::Test {
 protected:
  void SetUp() override {
    auto sink = std::make_unique<RecordingSink>();
    sink_ = sink.get();
    ASSERT_TRUE(
        tracer_.Start({.settings = {.is_on = true, .rate = 1, .count = 2}}, std::move(sink)).ok());
  }

  std::shared_ptr<Trace> OpenChosen() {
    auto trace = tracer_.Open(Trace::Transport::kGrpc, [](const char*) { return ""; });
    EXPECT_TRUE(tracer_.Choose(*trace, "model", ""));
    trace->Add({.id = 1});
    return trace;
  }

  Tracer tracer_;
  RecordingSink* sink_ = nullptr;
};

TEST_F(TracerTest, ACountEndsWithItsSlowestRequest) {
  auto slow = OpenChosen();
  OpenChosen().reset();
  EXPECT_TRUE(sink_->records_when_a_count_ended.empty());
  slow.reset();
  EXPECT_EQ(sink_->records_when_a_count_ended, std::vector<size_t>{2});
}

TEST_F(TracerTest, AStepThatIsKeptKeepsItsParent) {
  auto trace = OpenChosen();
  for (uint64_t id = 3; id < 2000; ++id) trace->Add({.id = id, .parent_id = 2});
  trace->Add({.id = 2, .parent_id = 1});
  trace.reset();
  const std::vector<ModelVisit>& visits = sink_->records.at(0).visits;
  EXPECT_EQ(visits.size(), 1001);
  EXPECT_EQ(std::ranges::count(visits, 2, &ModelVisit::id), 1);
}

}  // namespace
}  // namespace quern
