#include "graph/testing/text_graph.h"

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/ir/graph_builder.h"
#include "graph/ops/standard_operators.h"

namespace quern {
namespace {

using Words = std::vector<std::string>;

Dims ParseDims(std::string_view text) {
  Dims dims;
  for (const std::string& item : Words(absl::StrSplit(text, ','))) dims.push_back(std::stoll(item));
  return dims;
}

ValueId AddNode(GraphBuilder& builder, const Words& words) {
  std::vector<ValueId> inputs;
  Attributes attributes;
  for (const std::string& word : std::span(words).subspan(3)) {
    const Words parts = absl::StrSplit(word, '=');
    if (parts.size() == 1) {
      inputs.push_back(builder.Find(word).value());
    } else if (absl::ascii_isalpha(parts[1][0])) {
      attributes[parts[0]] = parts[1];
    } else {
      attributes[parts[0]] = ParseDims(parts[1]);
    }
  }
  return builder.AddNode(words[0], words[2], inputs, attributes).value()[0];
}

}  // namespace

const OperatorRegistry& TestOperators() {
  static const OperatorRegistry registry = StandardOperators();
  return registry;
}

Graph MakeGraph(std::string_view text) {
  GraphBuilder builder(TestOperators());
  Words words;
  for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (words[0] == "input") {
      CHECK_OK(builder.AddInput(words[1], {{DataType::kFloat32, ParseDims(words[2])}}));
    } else if (words[0] == "const") {
      const Dims shape = ParseDims(words[2]);
      const std::vector<float> values(ElementCount(shape),
                                      words.size() > 3 ? std::stof(words[3]) : 0.5F);
      CHECK_OK(builder.Bind(words[1], builder.AddConstant(Tensor::FromFloats(shape, values))));
    } else if (words[0] == "ints") {
      CHECK_OK(builder.Bind(words[1], builder.AddConstant(Tensor::FromInts(ParseDims(words[2])))));
    } else if (words[0] != "output") {
      CHECK_OK(builder.Bind(words[0], AddNode(builder, words)));
    }
  }
  return std::move(builder).Finish({words.begin() + 1, words.end()}).value();
}

std::vector<Dims> DeclaredShapes(const Graph& graph) {
  std::vector<Dims> shapes;
  shapes.reserve(graph.inputs.size());
  for (ValueId input : graph.inputs) shapes.push_back(graph.values[input].type.shape);
  return shapes;
}

std::string ListNodes(const Graph& graph) {
  return absl::StrJoin(graph.nodes, " ", [&](std::string* out, const Node& node) {
    absl::StrAppend(out, graph.values[node.output()].name, "=", node.op->Label(node.attributes));
  });
}

}  // namespace quern
