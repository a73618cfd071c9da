#include "graph/passes/passes.h"

#include <cmath>

#include "gmock/gmock.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

using testing::HasSubstr;

constexpr std::string_view kNormalizedConvolution = R"(
  input x -1,2,4,4
  const w 3,2,1,1
  const s 3
  c = Convolution x w s
  y = BatchNormalization c s s s s
)";

Graph Optimized(std::string_view text) {
  Graph graph = MakeGraph(text);
  EXPECT_EQ(Optimize(graph, TestOperators()), absl::OkStatus());
  return graph;
}

TEST(FoldBatchNormalization, MovesIntoTheConvolution) {
  const Graph graph = Optimized(absl::StrCat(kNormalizedConvolution, "output y"));
  ASSERT_EQ(ListNodes(graph), "y=Convolution");
  const auto first = [&](size_t input) {
    return graph.values[graph.nodes[0].inputs[input]].constant->values<float>()[0];
  };
  EXPECT_FLOAT_EQ(first(1), 0.25 / std::sqrt(0.50001));
  // The convolution's bias and the mean cancel.
  EXPECT_FLOAT_EQ(first(2), 0.5);
}

TEST(FoldBatchNormalization, LeavesAConvolutionThatOthersRead) {
  EXPECT_EQ(ListNodes(Optimized(absl::StrCat(kNormalizedConvolution, "output y c"))),
            "c=Convolution y=FUSE_MUL_ADD3");
}

TEST(FoldBatchNormalization, LeavesStatisticsThatArriveWithTheRequest) {
  EXPECT_EQ(
      ListNodes(Optimized("input x 1,3\n input s 3\n y = BatchNormalization x s s s s\n output y")),
      "y=BatchNormalization");
}

TEST(RemoveDeadNodes, FreesWhatNoOutputNeeds) {
  const Graph graph =
      Optimized("input x 2,2\n const w 2,2\n a = MatMul x w\n y = Softmax x\n output y");
  EXPECT_EQ(ListNodes(graph), "y=Softmax");
  EXPECT_FALSE(graph.values[1].constant.has_value());
}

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
  const Graph special = Specialize(graph, {{Dims{5, 2, 3}}}, TestOperators()).value();
  EXPECT_EQ(ListNodes(special), "y=Reshape");
  EXPECT_EQ(special.values[special.outputs[0]].type.shape, (Dims{5, 6}));
}

TEST(Specialize, NamesTheNodeThatAShapeDoesNotSuit) {
  const Graph graph =
      MakeGraph("input x 1,-1,4,4\n const w 3,2,1,1\n y = Convolution x w\n output y");
  EXPECT_EQ(Specialize(graph, {{Dims{1, 5, 4, 4}}}, TestOperators()).status().message(),
            "node 'y' (Convolution): filter expects 2 channels, input has 5");
}

TEST(RunPasses, BlamesThePassThatBreaksTheGraph) {
  Graph graph = MakeGraph("input x 2\n a = Softmax x\n y = Softmax a\n output y");
  const Pass swap{"swap", [](Graph& g, const OperatorRegistry&) -> absl::StatusOr<bool> {
                    std::swap(g.nodes[0], g.nodes[1]);
                    return true;
                  }};
  EXPECT_THAT(RunPasses({&swap, 1}, graph, TestOperators()).message(),
              HasSubstr("pass swap broke the graph: tensor 'a' is read before"));
}

}  // namespace
}  // namespace quern
