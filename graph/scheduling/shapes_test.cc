#include <cmath>

#include "graph/scheduling/schedule_builder.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

TEST(Specialize, LeavesNoShapeArithmetic) {
  const Graph graph = MakeGraph(R"(
    input x -1,2,3
    ints zero 0
    ints rest -1
    shape = Shape x
    batch = Gather shape zero
    target = Concat batch rest
    y = Reshape x target
    output y)");
  const Graph special = Specialize(graph, {{Dims{5, 2, 3}}}, TestOperators()).value().graph;
  EXPECT_EQ(ListNodes(special), "y=Reshape");
  EXPECT_EQ(special.values[special.outputs[0]].type.shape, (Dims{5, 6}));
}

TEST(Specialize, NamesTheNodeThatAShapeDoesNotSuit) {
  const Graph graph =
      MakeGraph("input x 1,-1,4,4\n const w 3,2,1,1\n y = Convolution x w\n output y");
  EXPECT_EQ(Specialize(graph, {{Dims{1, 5, 4, 4}}}, TestOperators()).status().message(),
            "node 'y' (Convolution): filter expects 2 channels, input has 5");
}

// A schedule that was built for one signature.
class Sample {
 public:
  Sample(std::string_view text, std::vector<Dims> shapes)
      : stage_(Specialize(MakeGraph(text), {std::move(shapes)}, TestOperators()).value()),
        schedule_(BuildSchedule(stage_, TestOperators(),
                                {[](const Problem&) { return Support::kTuned; }})) {}

  std::optional<Shapes> Bind(std::vector<Dims> shapes, double max_bytes = INFINITY) const {
    return Shapes::Bind(stage_.rules, {std::move(shapes)}, 0, max_bytes);
  }
  // Each step's problem and offsets.
  std::string Describe(const Shapes& shapes) const {
    std::string text;
    for (const Schedule::Step& step : schedule_.steps) {
      absl::StrAppend(&text, "\n", schedule_.FormOf(step).ToProblem(shapes).ToString());
      for (size_t i = 0; i < step.buffers.size(); ++i)
        absl::StrAppend(&text, " +", schedule_.OffsetBytes(step, i, shapes));
    }
    return text;
  }
  std::string Describe() const { return Describe(Shapes(stage_.rules)); }
  std::string ClassOfFirstStep() const {
    return schedule_.FormOf(schedule_.steps[0]).ToProblem(Shapes(stage_.rules)).ClassToString();
  }

 private:
  Specialization stage_;
  Schedule schedule_;
};

constexpr std::string_view kAppending = R"(
  input past 2,-1,8
  input x 2,-1,8
  const w 8,8
  ints one 1
  ints far 1000
  key = MatMul x w
  keys = Concat past key axis=1
  later = Slice keys one far one
  turned = Transpose later permutation=0,2,1
  scores = MatMul x turned
  y = Softmax scores
  output y keys
)";

TEST(Shapes, GiveWhatAScheduleOfTheirOwnWouldHave) {
  const Sample sample(kAppending, {{2, 11, 8}, {2, 3, 8}});
  for (int64_t past = 2; past < 20; ++past) {
    for (int64_t length = 2; length < 10; ++length) {
      const std::vector<Dims> signature = {{2, past, 8}, {2, length, 8}};
      const std::optional<Shapes> shapes = sample.Bind(signature);
      ASSERT_TRUE(shapes) << past << " " << length;
      ASSERT_EQ(sample.Describe(*shapes), Sample(kAppending, signature).Describe());
    }
  }
}

TEST(Shapes, AreRefusedIfWhatWasEqualComesApart) {
  const Sample sample(kAppending, {{2, 5, 8}, {2, 5, 8}});
  EXPECT_TRUE(sample.Bind({{2, 6, 8}, {2, 6, 8}}));
  EXPECT_FALSE(sample.Bind({{2, 6, 8}, {2, 5, 8}}));
}

TEST(Shapes, KeepExtentsOfZeroAndOneApart) {
  const Sample sample(kAppending, {{2, 11, 8}, {2, 3, 8}});
  EXPECT_FALSE(sample.Bind({{2, 11, 8}, {2, 1, 8}}));
  EXPECT_FALSE(sample.Bind({{2, 0, 8}, {2, 3, 8}}));
  EXPECT_FALSE(Sample(kAppending, {{2, 11, 8}, {2, 1, 8}}).Bind({{2, 11, 8}, {2, 2, 8}}));
}

TEST(Shapes, AreRefusedIfTheGraphOrTheBoundsDoNotTakeThem) {
  const Sample sample("input a 2,-1\n input b -1,3\n y = MatMul a b\n output y", {{2, 4}, {4, 3}});
  EXPECT_TRUE(sample.Bind({{2, 50}, {50, 3}}));
  EXPECT_FALSE(sample.Bind({{2, 50}, {50, 3}}, /*max_bytes=*/1000));
  EXPECT_FALSE(sample.Bind({{2, 5}, {6, 3}}));
}

TEST(SizeClass, EndsAtEachPowerOfTwoOfAnOpenAxis) {
  const auto class_of = [](std::string_view declared, int64_t rows) {
    return Sample(
               absl::StrCat("input x ", declared, ",8\n const w 8,8\n y = MatMul x w\n output y"),
               {{rows, 8}})
        .ClassOfFirstStep();
  };
  std::vector<int64_t> last_of_class;
  for (int64_t rows = 1; rows < 40; ++rows) {
    if (class_of("-1", rows) != class_of("-1", rows + 1)) last_of_class.push_back(rows);
  }
  EXPECT_EQ(last_of_class, (std::vector<int64_t>{1, 2, 4, 8, 16, 32}));
  EXPECT_NE(class_of("5", 5), class_of("6", 6));
}

}  // namespace
}  // namespace quern
