#include "graph/scheduling/schedule_builder.h"

#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

Specialization SpecializeStatic(std::string_view text) {
  const Graph graph = MakeGraph(text);
  return Specialize(graph, {DeclaredShapes(graph)}, TestOperators()).value();
}

// A device whose convolutions are fast only on channels-last images.
Support ChannelsLastDevice(const Problem& problem) {
  if (problem.operations[0].op->name != "Convolution") return Support::kTuned;
  for (const Problem::Operand* image : {problem.tensors.data(), &problem.output()}) {
    if (image->layout.strides()[1] != 1) return Support::kReferenceOnly;
  }
  return Support::kTuned;
}

// "name*2" is a step of two operations.
std::string Steps(std::string_view rest, const SupportOracle& support = ChannelsLastDevice,
                  const SplitOracle& splits = Oracles().splits) {
  Specialization stage =
      SpecializeStatic(absl::StrCat("input x 1,4,6,6\n const w 4,4,1,1\n", rest));
  const Schedule schedule = BuildSchedule(stage, TestOperators(), {support, splits});
  return absl::StrJoin(schedule.steps, ", ", [&](std::string* out, const Schedule::Step& step) {
    const size_t count = schedule.FormOf(step).operations.size();
    absl::StrAppend(out, step.name, count > 1 ? absl::StrCat("*", count) : "");
  });
}

constexpr std::string_view kResidualBlock = R"(
  a = Convolution x w
  b = Convolution a w
  sum = Elemwise b a mode=ADD
  y = Elemwise sum mode=RELU
)";

TEST(BuildSchedule, FusesAndConvertsOnlyAtTheEdges) {
  EXPECT_EQ(Steps(absl::StrCat(kResidualBlock, "output y")), "copy of x, a, b*3, copy of y");
}

TEST(BuildSchedule, KeepsAnIntermediateThatIsAnOutput) {
  EXPECT_EQ(Steps(absl::StrCat(kResidualBlock, "output y sum")),
            "copy of x, a, b*2, y, copy of sum");
}

TEST(BuildSchedule, LeavesUnfusedWhatNoPluginTakes) {
  const auto no_fusion = [](const Problem& problem) {
    return problem.operations.size() > 1 ? Support::kNone : ChannelsLastDevice(problem);
  };
  EXPECT_EQ(Steps(absl::StrCat(kResidualBlock, "output y"), no_fusion), "copy of x, a, b, sum, y");
}

TEST(BuildSchedule, CopiesNothingForADeviceThatTakesAnyStrides) {
  EXPECT_EQ(Steps(absl::StrCat(kResidualBlock, "output y"),
                  [](const Problem&) { return Support::kTuned; }),
            "a, b*3");
}

TEST(BuildSchedule, ChannelsLastGraphsNeedNoCopy) {
  EXPECT_EQ(Steps(R"(
    input image 1,6,6,4
    planar = Transpose image permutation=0,3,1,2
    a = Convolution planar w
    y = Reduce a axes=2,3
    flat = Flatten y
    output flat)"),
            "a, y");
}

TEST(BuildSchedule, SlicesAndBroadcastsAreFreeButReversingIsACopy) {
  EXPECT_EQ(Steps(R"(
    ints zero 0
    ints two 2
    ints back -1
    ints wide 3,1,1,1
    part = Slice x zero two two
    many = Broadcast part wide
    reversed = Slice x two zero two back
    y = Elemwise many reversed
    output y)"),
            "copy of reversed, y");
}

TEST(BuildSchedule, FusesAnyElementwiseChain) {
  EXPECT_EQ(
      Steps("a = Elemwise x x\n b = PowC a exponent=2\n y = Elemwise b x mode=MUL\n output y"),
      "a*3");
}

TEST(BuildSchedule, AnEpilogueMayReadItsProductTwiceUnlessOthersDoToo) {
  constexpr std::string_view kGated = R"(
    a = Convolution x w
    gate = Elemwise a mode=TANH
    y = Elemwise a gate mode=MUL
  )";
  EXPECT_EQ(Steps(absl::StrCat(kGated, "output y")), "copy of x, a*3, copy of y");
  EXPECT_THAT(Steps(absl::StrCat(kGated, "z = Softmax a\n output y z")),
              testing::HasSubstr("a, gate*2"));
}

TEST(BuildSchedule, JoinsUpToThreeLayersIfTheDeviceWants) {
  const auto layers = [](std::string_view side, std::string_view outputs) {
    return Steps(absl::StrCat("input image 1,4,", side, ",", side, R"(
      a = Convolution image w
      b = Convolution a w
      c = Convolution b w
      d = Convolution c w
      output )",
                              outputs),
                 [](const Problem& problem) {
                   const bool is_small = problem.output().layout.shape().back() < 100;
                   return is_small && problem.operations.size() > 1 ? Support::kNone
                                                                    : Support::kTuned;
                 });
  };
  EXPECT_EQ(layers("128", "d"), "a*3, d");
  EXPECT_EQ(layers("128", "d b"), "a*2, c*2");
  EXPECT_EQ(layers("8", "d"), "a, b, c, d");
}

TEST(BuildSchedule, LeavesApartWhatIsQuickerApart) {
  const auto layers = [](size_t most_joined) {
    return Steps(
        "a = Convolution x w\n b = Convolution a w\n c = Convolution b w\n output c",
        [](const Problem&) { return Support::kTuned; },
        [=](const Proposal& whole, std::span<const Proposal> parts) {
          EXPECT_EQ(whole.name, parts[0].name);
          EXPECT_EQ(whole.problem.operations.size(), parts.size());
          return parts.size() > most_joined;
        });
  };
  EXPECT_EQ(layers(3), "a*3");
  EXPECT_EQ(layers(2), "a*2, c");
  EXPECT_EQ(layers(1), "a, b, c");
}

TEST(BuildSchedule, TransposesALargeInputIfThatPays) {
  const auto steps = [](std::string_view side, bool pays) {
    return Steps(
        absl::StrCat("input image 1,4,", side, ",", side, "\n y = Convolution image w\n output y"),
        [](const Problem&) { return Support::kTuned; },
        [=](const Proposal&, std::span<const Proposal>) { return pays; });
  };
  EXPECT_EQ(steps("128", true), "copy of image, y");
  EXPECT_EQ(steps("128", false), "y");
  EXPECT_EQ(steps("8", true), "y");
}

TEST(BuildSchedule, CopiesWhereAReshapeCannotBeAView) {
  EXPECT_EQ(Steps("a = Convolution x w\n flat = Flatten a\n y = Softmax flat\n output y"),
            "copy of x, a, copy of a, y");
}

TEST(BuildSchedule, ProducersWriteIntoNestedAndGrowingConcatenations) {
  EXPECT_EQ(Steps(R"(
    const w8 4,8,1,1
    const w12 4,12,1,1
    a = Convolution x w
    b = Convolution a w
    ab = Concat a b axis=1
    c = Convolution ab w8
    abc = Concat a b c axis=1
    y = Convolution abc w12
    output y)"),
            "copy of x, a, b, c, y, copy of y");
}

}  // namespace
}  // namespace quern
