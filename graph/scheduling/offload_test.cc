#include "graph/scheduling/offload.h"

#include "absl/strings/str_join.h"
#include "graph/scheduling/scheduler.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

// Only Softmax stays on the host.
Schedule Offloaded(std::string_view text) {
  const auto any = [](const Problem&) { return Support::kTuned; };
  Schedule schedule = BuildSchedule(MakeGraph(text), TestOperators(), any);
  std::vector<Side> sides;
  for (const Schedule::Step& step : schedule.steps) {
    const bool stays = step.problem.operations[0].op->name == "Softmax";
    sides.push_back(stays ? Side::kHost : Side::kAccelerator);
  }
  Offload(schedule, sides, TestOperators());
  for (const Schedule::Step& step : schedule.steps) {
    for (const Schedule::Operand& operand : step.operands) {
      if (step.is_transfer) continue;
      EXPECT_EQ(schedule.buffers[operand.buffer].side, step.side) << step.name;
    }
  }
  return schedule;
}

std::string Steps(std::string_view text) {
  return absl::StrJoin(Offloaded(text).steps, ", ",
                       [](std::string* out, const Schedule::Step& step) { *out += step.name; });
}

TEST(Offload, InputsCrossFirstAndOutputsLast) {
  EXPECT_EQ(Steps(R"(input x 2,2
                     input y 2,2
                     const w 2,2
                     a = MatMul x w
                     b = MatMul a y
                     output a b)"),
            "upload of x, upload of y, a, b, download of a, download of b");
}

TEST(Offload, ATensorCrossesOnceHoweverOftenItIsRead) {
  EXPECT_EQ(Steps(R"(input x 2,2
                     a = MatMul x x
                     b = Softmax a
                     t = Transpose a permutation=1,0
                     c = Softmax t
                     d = MatMul b a
                     output c d)"),
            "upload of x, a, download of a, b, c, upload of b, d, download of d");
}

TEST(Offload, AConcatenationTakesItsEarlierPartsAlong) {
  EXPECT_EQ(Steps(R"(input x 2,2
                     a = MatMul x x
                     b = Softmax x
                     y = Concat a b axis=0
                     output y)"),
            "upload of x, a, download of y, b");
}

TEST(Offload, TellsAnAcceleratorOfOffsets) {
  const Schedule schedule = Offloaded(R"(input x 1,1
                                         a = MatMul x x
                                         b = MatMul a a
                                         y = Concat a b axis=0
                                         output y)");
  const Problem& second = schedule.steps[2].problem;
  EXPECT_EQ(second.tensors[0].alignment, 16);
  EXPECT_EQ(second.output().alignment, 4);
}

}  // namespace
}  // namespace quern
