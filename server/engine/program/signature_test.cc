#include "server/engine/program/signature.h"

#include "gmock/gmock.h"
#include "graph/ir/graph_builder.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"
#include "server/engine/program/axis_names.h"

namespace quern {
namespace {

Graph Decoder() {
  Graph graph =
      MakeGraph("input ids -1,-1\n input past -1,-1,8\n input mask -1,-1\n output ids past mask");
  graph.input_traits[graph.inputs[0]].axis_names = {"batch", "length"};
  graph.input_traits[graph.inputs[1]].axis_names = {"batch", "past_length", ""};
  graph.input_traits[graph.inputs[2]].axis_names = {"batch", "past_length + length"};
  return graph;
}

TEST(ParseSignatures, SetsANamedAxisWhereverItOccurs) {
  EXPECT_THAT(
      ParseSignatures("length=3 past_length=10; batch=2 length=1 past_length=0", Decoder()).value(),
      testing::ElementsAre(Signature{{1, 3}, {1, 10, 8}, {1, 13}},
                           Signature{{2, 1}, {2, 0, 8}, {2, 1}}));
}

TEST(ParseSignatures, AWholeShapeOverridesTheNames) {
  EXPECT_EQ(ParseSignatures("mask=1,7 length=3 past_length=10", Decoder()).value()[0],
            (Signature{{1, 3}, {1, 10, 8}, {1, 7}}));
}

TEST(ParseSignatures, ListsWhatAnUnknownNameCouldHaveBeen) {
  EXPECT_EQ(
      ParseSignatures("lenght=3", Decoder()).status().message(),
      "expected NAME=EXTENTS for one of the inputs ids, past, mask or the axes batch, length, "
      "past_length, got 'lenght=3'");
}

TEST(GuessSignatures, AgreeWithTheFormulasInNames) {
  EXPECT_EQ(GuessSignatures(Decoder())[0], (Signature{{1, 32}, {1, 32, 8}, {1, 64}}));
}

TEST(EvaluateAxis, MultipliesBeforeItAdds) {
  const AxisExtents extents = {{"a", 7}, {"b", 2}};
  EXPECT_EQ(EvaluateAxis("1 + a*b - a//b", extents), 12);
  for (const char* name : {"", "c", "b - a", "a / 0", "a +", "floor(a/2)"})
    EXPECT_EQ(EvaluateAxis(name, extents), std::nullopt) << name;
}

}  // namespace
}  // namespace quern
