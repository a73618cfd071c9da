#include "graph/scheduling/offload.h"

#include "absl/strings/str_join.h"
#include "graph/scheduling/schedule_builder.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

Specialization SpecializeStatic(std::string_view text) {
  const Graph graph = MakeGraph(text);
  return Specialize(graph, {DeclaredShapes(graph)}, TestOperators()).value();
}

// Only Softmax stays on the host.
Schedule Offloaded(Specialization& stage) {
  Schedule schedule =
      BuildSchedule(stage, TestOperators(), {[](const Problem&) { return Support::kTuned; }});
  for (Schedule::Form& form : schedule.forms)
    form.side = form.operations[0].op->name == "Softmax" ? Side::kHost : Side::kAccelerator;
  Offload(schedule, Shapes(stage.rules), TestOperators());
  for (const Schedule::Step& step : schedule.steps) {
    const Schedule::Form& form = schedule.FormOf(step);
    if (form.is_transfer) continue;
    for (size_t buffer : step.buffers)
      EXPECT_EQ(schedule.buffers[buffer].side, form.side) << step.name;
  }
  return schedule;
}

std::string Steps(std::string_view text) {
  Specialization stage = SpecializeStatic(text);
  return absl::StrJoin(Offloaded(stage).steps, ", ",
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
  Specialization stage = SpecializeStatic(R"(input x 1,1
                                         a = MatMul x x
                                         b = MatMul a a
                                         y = Concat a b axis=0
                                         output y)");
  const Schedule schedule = Offloaded(stage);
  const Problem second = schedule.FormOf(schedule.steps[2]).ToProblem(Shapes(stage.rules));
  EXPECT_EQ(second.tensors[0].alignment, 16);
  EXPECT_EQ(second.output().alignment, 4);
}

}  // namespace
}  // namespace quern
