#include "absl/strings/str_join.h"
#include "graph/ir/graph.h"

namespace quern {
namespace {

void AppendGraph(const Graph& graph, const std::string& indent, std::string& text) {
  if (!graph.failure.ok())
    return absl::StrAppend(&text, indent, "fail ", graph.failure.message(), "\n");
  const auto name = [&](std::string* out, ValueId id) {
    const Value& value = graph.values[id];
    absl::StrAppend(out, value.name.empty() ? absl::StrCat("%", id) : value.name);
    if (value.constant) absl::StrAppend(out, ": const ", value.type);
  };
  const auto declaration = [&](std::string* out, ValueId id) {
    name(out, id);
    if (!graph.values[id].constant)
      absl::StrAppend(out, ": ", graph.values[id].full_type().ToString());
  };
  absl::StrAppend(&text, indent, "input ", absl::StrJoin(graph.inputs, ", ", declaration), "\n");
  for (const Node& node : graph.nodes) {
    const std::string attributes = node.attributes.ToString();
    absl::StrAppend(&text, indent, absl::StrJoin(node.outputs, ", ", declaration), " = ",
                    node.op->name, "(", absl::StrJoin(node.inputs, ", ", name), ")",
                    attributes.empty() ? "" : " ", attributes, "\n");
    for (const Body& body : node.bodies) AppendGraph(*body, indent + "  ", text);
  }
  absl::StrAppend(&text, indent, "output ", absl::StrJoin(graph.outputs, ", ", name), "\n");
}

}  // namespace

std::string ToText(const Graph& graph) {
  std::string text;
  AppendGraph(graph, "", text);
  return text;
}

}  // namespace quern
