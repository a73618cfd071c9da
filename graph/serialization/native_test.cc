#include "graph/serialization/native.h"

#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "graph/testing/text_graph.h"
#include "gtest/gtest.h"
#include "proto/graph.pb.h"

namespace quern {
namespace {

using testing::HasSubstr;

constexpr std::string_view kStart = R"(
  format_version: 1
  inputs { name: "x" data_type: FLOAT32 shape: [-1, 2] }
  outputs: "y"
)";

constexpr std::string_view kOutOfOrder = R"(
  nodes { op: "Elemwise" inputs: "sum" outputs: "y" attributes { name: "mode" text: "RELU" } }
  nodes { op: "Elemwise" inputs: ["x", "b"] outputs: "sum" }
  constants { name: "b" data_type: FLOAT32 shape: 2 floats: [1, 2.5] }
)";

std::string ErrorOf(std::string_view rest) {
  return std::string(
      ParseTextGraph(absl::StrCat(kStart, rest), TestOperators()).status().message());
}

TEST(NativeGraph, TextAndBinaryGiveTheSameOrderedGraph) {
  const std::string text = absl::StrCat(kStart, kOutOfOrder);
  v1::Graph stored;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &stored));
  for (const auto& graph : {ParseTextGraph(text, TestOperators()),
                            ParseBinaryGraph(stored.SerializeAsString(), TestOperators())}) {
    ASSERT_TRUE(graph.ok()) << graph.status();
    EXPECT_EQ(ListNodes(*graph), "sum=ADD y=RELU");
    EXPECT_EQ(graph->values[graph->outputs[0]].type.shape, (Dims{kOpen, 2}));
    EXPECT_EQ(graph->values[graph->nodes[0].inputs[1]].constant->values<float>()[1], 2.5);
  }
}

// In version 1 its attribute was `half`, in version 2 `amount`, and now it is `gain`.
OperatorRegistry RegistryWithHistory() {
  OperatorRegistry registry;
  registry.Add(
      {.name = "Amplify",
       .version = 3,
       .attributes = {{"gain", Dims{1}}},
       .infer = [](Inference node) -> absl::StatusOr<TensorType> { return node.input(0); }});
  registry.AddUpgrade("Amplify", 1, [](Attributes& attributes) {
    attributes = {{"amount", Dims{2 * attributes.Int("half")}}};
    return absl::OkStatus();
  });
  registry.AddUpgrade("Amplify", 2, [](Attributes& attributes) {
    attributes = {{"gain", attributes.Ints("amount")}};
    return absl::OkStatus();
  });
  return registry;
}

TEST(NativeGraph, UpgradesAnOldOperatorStepByStepAndWritesTheNewVersion) {
  const OperatorRegistry registry = RegistryWithHistory();
  const absl::StatusOr<Graph> graph = ParseTextGraph(
      absl::StrCat(
          kStart,
          R"(nodes { op: "Amplify" inputs: "x" outputs: "y" attributes { name: "half" ints: 4 } })"),
      registry);
  ASSERT_TRUE(graph.ok()) << graph.status();
  EXPECT_EQ(graph->nodes[0].attributes.ToString(), "gain=8");
  EXPECT_EQ(ToProto(*graph).nodes(0).version(), 3);
}

TEST(NativeGraph, RefusesANewerFormatByNumber) {
  EXPECT_EQ(ParseTextGraph("format_version: 2", TestOperators()).status().message(),
            "format_version 2 is newer than this Quern's 1");
}

TEST(NativeGraph, EveryTruncationIsRefused) {
  v1::Graph stored;
  ASSERT_TRUE(
      google::protobuf::TextFormat::ParseFromString(absl::StrCat(kStart, kOutOfOrder), &stored));
  const std::string bytes = stored.SerializeAsString();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(ParseBinaryGraph(bytes.substr(0, size), TestOperators()).ok()) << size;
  }
}

TEST(NativeGraph, ErrorsNameThePlaceAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {R"(nodes { op: "Identity" inputs: "z" outputs: "y" } nodes { op: "Identity" inputs: "y" outputs: "z" })",
       "cycle: node 'z' reads 'y'"},
      {R"(nodes { op: "Identity" inputs: "ghost" outputs: "y" })",
       "node 'y' (Identity): tensor 'ghost' is not"},
      {R"(nodes { name: "n" op: "Magic" inputs: "x" outputs: "y" })",
       "node 'n' (Magic): unknown operator"},
      {R"(nodes { op: "Identity" inputs: "x" outputs: "x" })", "cycle"},
      {R"(constants { name: "x" data_type: INT8 ints: 1 })", "'x' is defined twice"},
      {R"(constants { name: "y" data_type: FLOAT32 shape: 3 floats: 1 })",
       "constant 'y': float32[3] needs 3 values, got 1"},
      {R"(constants { name: "y" data_type: FLOAT32 shape: 3 data: "abc" })",
       "needs 12 bytes, got 3"},
      {R"(constants { name: "y" data_type: INT8 ints: 128 })", "128 is no int8"},
      {R"(constants { name: "y" data_type: INT8 shape: [4294967296, 4294967296] })", "too large"},
      {R"(constants { name: "y" shape: 1 })", "unknown data type 0"},
      {R"(nodes { op: "MatMul" inputs: "x" outputs: "y" })", "expected at least 2 inputs, got 1"},
      {R"(nodes { op: "Softmax" inputs: "x" outputs: "y" attributes { name: "axes" ints: 1 } })",
       "unknown attribute 'axes'"},
      {R"(nodes { op: "Softmax" inputs: "x" outputs: "y" attributes { name: "axis" text: "a" } })",
       "expected integers, got text"},
      {R"(nodes { op: "Softmax" inputs: "x" outputs: "y" attributes { name: "axis" ints: 2 } })",
       "axis 2 is out of range for rank 2"},
      {R"(nodes { op: "Softmax" version: 9 inputs: "x" outputs: "y" })",
       "(Softmax): version 9 is newer"},
      {R"(constants { name: "y" data_type: INT8 ints: 1 quantization { scale: nan } })",
       "finite scale"},
      {R"(nodes { op: "AddUpdate" inputs: ["x", "x"] outputs: "y" })", "'x' is no variable"},
      {R"(variables { name: "v" data_type: INT8 shape: 9000000 } variables { name: "y" data_type: INT8 shape: 9000000 })",
       "variable 'y': int8[9000000] needs 9000000 bytes, got 0"},
      {"", "graph output: tensor 'y' is not"},
      {"node {}", "line 5"},
  };
  for (const auto& [rest, message] : cases) EXPECT_THAT(ErrorOf(rest), HasSubstr(message));
}

}  // namespace
}  // namespace quern
