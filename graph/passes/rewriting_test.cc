#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "graph/passes/pipeline.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

using testing::HasSubstr;
using testing::Not;

Graph After(decltype(Pass::run) pass, std::string_view text) {
  Graph graph = MakeGraph(text);
  const Pass passes[] = {{"tested", pass}, {"remove_dead_nodes", RemoveDeadNodes}};
  EXPECT_EQ(Pipeline().RunPasses(passes, graph, {TestOperators()}), absl::OkStatus());
  return graph;
}

std::string With(std::string_view text, std::string_view from, std::string_view to) {
  EXPECT_THAT(text, HasSubstr(std::string(from)));
  return absl::StrReplaceAll(text, {{from, to}});
}

constexpr std::string_view kSilu = R"(
  input x 2,4
  input z 2,4
  gate = Elemwise x mode=SIGMOID
  y = Elemwise gate x mode=MUL
  output y)";

constexpr std::string_view kGelu = R"(
  input x 2,4
  const root 1 1.4142135
  const one 1 1
  const half 1 0.5
  scaled = Elemwise x root mode=TRUE_DIV
  erf = Elemwise scaled mode=ERF
  gate = Elemwise erf one mode=ADD
  product = Elemwise x gate mode=MUL
  y = Elemwise product half mode=MUL
  output y)";

TEST(RecognizeActivations, FindsThemSpelledOut) {
  EXPECT_EQ(ListNodes(After(RecognizeActivations, kSilu)), "y=SILU");
  EXPECT_EQ(ListNodes(After(RecognizeActivations, kGelu)), "y=GELU");
}

TEST(RecognizeActivations, LeavesWhatOnlyLooksAlike) {
  EXPECT_EQ(ListNodes(After(RecognizeActivations, With(kSilu, "gate x", "gate z"))),
            "gate=SIGMOID y=MUL");
  for (const std::string& text : {With(kGelu, "1.4142135", "1.414"), With(kGelu, "0.5", "0.25"),
                                  With(kGelu, "half 1", "half 1,1,1")}) {
    EXPECT_THAT(ListNodes(After(RecognizeActivations, text)), Not(HasSubstr("GELU"))) << text;
  }
}

constexpr std::string_view kLayerNormalization = R"(
  input x 4,4
  const epsilon 1 0.001
  const scale 4
  const bias 4
  mean = Reduce x mode=MEAN axes=1
  centred = Elemwise x mean mode=SUB
  square = PowC centred exponent=2
  variance = Reduce square mode=MEAN axes=1
  padded = Elemwise variance epsilon mode=ADD
  deviation = Elemwise padded mode=SQRT
  standard = Elemwise centred deviation mode=TRUE_DIV
  scaled = Elemwise standard scale mode=MUL
  y = Elemwise scaled bias mode=ADD
  output y)";

TEST(RecognizeBlocks, FindsALayerNormalizationWithItsParameters) {
  const Graph graph = After(RecognizeBlocks, kLayerNormalization);
  ASSERT_EQ(ListNodes(graph), "y=LayerNormalization");
  EXPECT_EQ(graph.nodes[0].inputs.size(), 3);
  EXPECT_FLOAT_EQ(graph.nodes[0].attributes.Float("epsilon"), 0.001);
}

TEST(RecognizeBlocks, LeavesOtherAxesAlone) {
  EXPECT_THAT(ListNodes(After(RecognizeBlocks, With(kLayerNormalization, "axes=1", "axes=0"))),
              Not(HasSubstr("LayerNormalization")));
  EXPECT_EQ(ListNodes(After(RecognizeBlocks, With(kLayerNormalization, "scale 4", "scale 4,1"))),
            "standard=LayerNormalization scaled=MUL y=ADD");
}

constexpr std::string_view kAttention = R"(
  input queries 2,5,8
  input keys 2,8,5
  input values 2,5,8
  input mask 1,1,5
  const four 1 4
  products = MatMul queries keys
  scores = Elemwise products four mode=TRUE_DIV
  masked = Elemwise mask scores mode=ADD
  weights = Softmax masked axis=2
  y = MatMul weights values
  output y)";

TEST(RecognizeBlocks, FindsAttentionWithItsScaleAndMask) {
  const Graph graph = After(RecognizeBlocks, kAttention);
  ASSERT_EQ(ListNodes(graph), "y=Attention");
  EXPECT_EQ(graph.nodes[0].inputs, graph.inputs);
  EXPECT_EQ(graph.nodes[0].attributes.Float("scale"), 0.25);
}

TEST(RecognizeBlocks, LeavesAttentionWhoseWeightsAreWantedOrAlongAnotherAxis) {
  for (const std::string& text :
       {With(kAttention, "output y", "output y weights"), With(kAttention, "axis=2", "axis=1")}) {
    EXPECT_THAT(ListNodes(After(RecognizeBlocks, text)), Not(HasSubstr("Attention"))) << text;
  }
}

constexpr std::string_view kPaddedConvolution = R"(
  input x 1,2,4,4
  const w 2,2,3,3
  const rows 1,2,2,4 0
  const column 1,2,6,1 0
  taller = Concat rows x axis=2
  wider = Concat taller column axis=3
  y = Convolution wider w pads=1,0,0,0
  output y)";

TEST(FoldPadding, AddsZerosToTheConvolutionsOwnPads) {
  const Graph graph = After(FoldPadding, kPaddedConvolution);
  ASSERT_EQ(ListNodes(graph), "y=Convolution");
  EXPECT_EQ(graph.nodes[0].attributes.Ints("pads"), (Dims{3, 0, 0, 1}));
}

TEST(FoldPadding, LeavesOtherValues) {
  EXPECT_EQ(ListNodes(After(FoldPadding, With(kPaddedConvolution, "1,2,2,4 0", "1,2,2,4 1"))),
            "taller=Concat y=Convolution");
}

}  // namespace
}  // namespace quern
