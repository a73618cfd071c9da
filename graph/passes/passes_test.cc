#include <cmath>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "graph/passes/pipeline.h"
#include "graph/passes/stages.h"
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

// Stands in for the engine: every result is zeros.
absl::StatusOr<std::vector<Tensor>> Zeros(const Graph& graph) {
  EXPECT_TRUE(graph.inputs.empty());
  std::vector<Tensor> results;
  results.reserve(graph.outputs.size());
  for (ValueId output : graph.outputs) results.push_back(Tensor::Zeros(graph.values[output].type));
  return results;
}

Graph Optimized(std::string_view text, const Pipeline& pipeline = {}) {
  Graph graph = MakeGraph(text);
  EXPECT_EQ(pipeline.Run(graph, {TestOperators(), Zeros}), absl::OkStatus());
  return graph;
}

TEST(UseFloat16, SpreadsFromConvolutionsToWhatToleratesIt) {
  const Graph graph = Optimized(R"(input x 1,2,4,4
                             const w 2,2,1,1
                             before = Elemwise x mode=RELU
                             c = Convolution before w
                             sum = Elemwise c x
                             flat = Flatten sum
                             y = Elemwise flat mode=EXP
                             output y c)",
                                {.floats = Pipeline::Floats::kFloat16});
  std::vector<std::string> in_float16;
  for (const Node& node : graph.nodes) {
    if (node.op->name != "TypeCvt" &&
        graph.values[node.output()].type.data_type == DataType::kFloat16)
      in_float16.push_back(node.name);
  }
  EXPECT_THAT(in_float16, testing::ElementsAre("c", "sum", "flat"));
  for (ValueId output : graph.outputs)
    EXPECT_EQ(graph.values[output].type.data_type, DataType::kFloat32);
  // Only the converted weights are left.
  EXPECT_EQ(ConstantBytes(graph), 4 * 2);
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

TEST(FoldBatchNormalization, SubtractsALargeMeanFirst) {
  EXPECT_EQ(ListNodes(Optimized(R"(input x 1,2,4,4
                                   const w 3,2,1,1
                                   const s 3
                                   const mean 3 2024
                                   c = Convolution x w
                                   y = BatchNormalization c s s mean s
                                   output y)")),
            "c=Convolution y.centred=SUB y=FUSE_MUL_ADD3");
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

TEST(FoldConstants, FoldsUpToTheLastView) {
  EXPECT_EQ(ListNodes(Optimized(R"(
    input x 20,20
    const w 20,20
    a = Softmax w
    b = MatMul a a
    t = Transpose b permutation=1,0
    y = MatMul x t
    output y)")),
            "t=Transpose y=MatMul");
}

TEST(FoldConstants, FoldsAViewThatWouldNeedACopy) {
  EXPECT_EQ(ListNodes(Optimized(R"(
    input x 20,20
    const w 4,5,20
    ints square 20,20
    t = Transpose w permutation=1,0,2
    r = Reshape t square
    y = MatMul x r
    output y)")),
            "y=MatMul");
}

TEST(FoldConstants, DoesNotBlowATinyGraphUp) {
  EXPECT_EQ(
      ListNodes(Optimized(
          "const c 1\n ints huge 30000,30000\n b = Broadcast c huge\n y = Softmax b\n output y")),
      "b=Broadcast y=Softmax");
}

TEST(FoldConstants, NorDoesItByRepeatedDoubling) {
  std::string text = "const c0 1\n";
  for (int i = 1; i <= 26; ++i)
    absl::StrAppendFormat(&text, "c%d = Concat c%d c%d\n", i, i - 1, i - 1);
  EXPECT_LT(ConstantBytes(Optimized(text + "output c26")), 2 << 20);
}

TEST(FoldBatchNormalization, StopsCopyingASharedFilter) {
  std::string text = "input y0 1,256,1,1\n const w 256,256,1,1\n const s 256\n";
  for (int i = 1; i <= 100; ++i) {
    absl::StrAppendFormat(&text, "c%d = Convolution y%d w\n y%d = BatchNormalization c%d s s s s\n",
                          i, i - 1, i, i);
  }
  EXPECT_LT(ConstantBytes(Optimized(text + "output y100")), 3 << 20);
}

TEST(MergeCommonNodes, MergesThroughEqualConstantsAndKeepsOutputNames) {
  EXPECT_EQ(ListNodes(Optimized(R"(
    input x 4
    const c 4
    const d 4
    a = Elemwise x c mode=MUL
    b = Elemwise x d mode=MUL
    other = Elemwise x d mode=SUB
    y = Softmax a
    z = Softmax b
    output y z other)")),
            "a=MUL other=SUB y=Softmax z=Identity");
}

TEST(Pipeline, TouchesNothingWithSideEffects) {
  EXPECT_EQ(ListNodes(Optimized(R"(
    const c 4
    unread = CheckEqual c c
    twin = CheckEqual c c
    y = VirtualDep c
    output y)")),
            "unread=CheckEqual twin=CheckEqual y=VirtualDep");
}

constexpr std::string_view kDataDependent = R"(
  input x -1,3
  ints two 2
  shape = Shape x
  doubled = Elemwise shape two mode=MUL
  big = Resize x doubled
  where = NonZero big
  count = Shape where
  y = Broadcast two count
  output y
)";

TEST(Classify, TellsWhenShapesAndDataAreKnown) {
  const Graph graph = MakeGraph(kDataDependent);
  const std::vector<Knowledge> classes = Classify(graph);
  std::string text;
  for (size_t id = 0; id < classes.size(); ++id) {
    const auto letter = [](Known known) { return std::string(1, "ABD"[static_cast<int>(known)]); };
    absl::StrAppend(&text, graph.values[id].name, ":", letter(classes[id].shape),
                    letter(classes[id].data), " ");
  }
  // Always, Before a run, or During one.
  EXPECT_EQ(text, "x:BB two:AA shape:AB doubled:AB big:BD where:DD count:AD y:DD ");
}

TEST(SplitIntoStages, CutsOnlyWhereAKernelMustRunFirst) {
  const StagedGraph staged = SplitIntoStages(MakeGraph(kDataDependent));
  ASSERT_EQ(staged.parts.size(), 2);
  const auto stage = [&](size_t index) { return std::get<Stage>(staged.parts[index].work); };
  EXPECT_EQ(ListNodes(stage(0).graph), "shape=Shape doubled=MUL big=Resize where=NonZero");
  EXPECT_EQ(ListNodes(stage(1).graph), "count=Shape y=Broadcast");
  // Only its shape matters.
  EXPECT_THAT(stage(1).decides_shape, testing::ElementsAre(false));
}

TEST(Pipeline, LeavesOutAPassByName) {
  const std::string text = absl::StrCat(kNormalizedConvolution, "output y");
  EXPECT_EQ(
      ListNodes(Optimized(text, {.disabled = ParsePassNames("fold-batch-normalization").value()})),
      "c=Convolution y=BatchNormalization");
  EXPECT_THAT(ParsePassNames("fold-constants,fold-laundry").status().message(),
              testing::AllOf(HasSubstr("fold-laundry"), HasSubstr("fold-padding")));
}

TEST(Pipeline, ShowsTheGraphAfterEachPass) {
  std::map<std::string, std::string> shown;
  Optimized(absl::StrCat(kNormalizedConvolution, "output y"),
            {.after_pass = [&](std::string_view pass, const Graph& graph) {
              shown.try_emplace(std::string(pass), ListNodes(graph));
            }});
  EXPECT_EQ(shown["fold-constants"], "c=Convolution y=BatchNormalization");
  EXPECT_EQ(shown["recognize-blocks"], "y=Convolution");
}

TEST(Pipeline, BlamesThePassThatBreaksTheGraph) {
  Graph graph = MakeGraph("input x 2\n a = Softmax x\n y = Softmax a\n output y");
  const Pass swap{"swap", [](Graph& g, const PassContext&) -> absl::StatusOr<bool> {
                    std::swap(g.nodes[0], g.nodes[1]);
                    return true;
                  }};
  EXPECT_THAT(Pipeline().RunPasses({&swap, 1}, graph, {TestOperators()}).message(),
              HasSubstr("pass swap broke the graph: tensor 'a' is read before"));
}

}  // namespace
}  // namespace quern
