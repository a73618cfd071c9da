#include "graph/onnx/survey.h"

#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "utf8_validity.h"

namespace quern::onnx_import {
namespace {

// ONNX does not enforce it, but the protocols that will carry these names do.
absl::Status CheckIsText(std::string_view name) {
  if (utf8_range::IsStructurallyValid(name)) return absl::OkStatus();
  return InvalidArgument("the name '", absl::CHexEscape(name), "' is not UTF-8");
}

bool IsKnown(const onnx::NodeProto& node, const Functions& functions,
             const OperatorRegistry& registry) {
  if (node.domain() == kQuernDomain)
    return node.op_type() == "Variable" || registry.Find(node.op_type()) != nullptr;
  return HasBodies(node) || Lowerings().contains(OperatorName(node)) ||
         functions.Find(node) != nullptr || IsPluginOperator(node, registry);
}

}  // namespace

bool IsPluginOperator(const onnx::NodeProto& node, const OperatorRegistry& registry) {
  return !Lowerings().contains(OperatorName(node)) &&
         registry.Find(absl::StrCat(node.domain(), ".", node.op_type())) != nullptr;
}

absl::Status Survey(const onnx::GraphProto& graph, const Functions& functions,
                    const OperatorRegistry& registry) {
  absl::Status names;
  for (const auto& input : graph.input()) names.Update(CheckIsText(input.name()));
  for (const auto& initializer : graph.initializer()) names.Update(CheckIsText(initializer.name()));
  // Those in a branch come last, so that a function counts as needed if anything else calls it.
  std::vector<const Nodes*> needed = {&graph.node()}, in_branches;
  std::set<const onnx::FunctionProto*> called;
  std::set<std::string> lacking;
  std::vector<std::string> missing;
  const auto visit = [&](const onnx::NodeProto& node, std::vector<const Nodes*>& alongside) {
    names.Update(CheckIsText(node.name()));
    for (const std::string& output : node.output()) names.Update(CheckIsText(output));
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g())
        (OperatorName(node) == "If" ? in_branches : alongside).push_back(&attribute.g().node());
    }
    const onnx::FunctionProto* function = functions.Find(node);
    if (function != nullptr && !IsPluginOperator(node, registry) &&
        !Lowerings().contains(OperatorName(node)) && called.insert(function).second) {
      alongside.push_back(&function->node());
      for (const onnx::AttributeProto& default_value : function->attribute_proto())
        in_branches.push_back(&default_value.g().node());
    }
    if (!IsKnown(node, functions, registry) && lacking.insert(OperatorName(node)).second) {
      missing.push_back(absl::StrCat(OperatorName(node), " (node '", NodeName(node), "')"));
    }
  };
  const auto visit_all = [&](std::vector<const Nodes*>& bodies) {
    while (!bodies.empty()) {
      const Nodes& body = *bodies.back();
      bodies.pop_back();
      for (const onnx::NodeProto& node : body) visit(node, bodies);
    }
  };
  visit_all(needed);
  const bool can_run = missing.empty();
  visit_all(in_branches);
  if (!names.ok() || can_run) return names;
  // gRPC cuts a message off at 2,500 bytes, and the operators matter more than their nodes.
  constexpr size_t kMaxListBytes = 2000;
  const std::string with_nodes = absl::StrJoin(missing, ", ");
  constexpr std::string_view kZipMapAdvice =
      ". To export without ZipMap, give skl2onnx options={'zipmap': False}, or onnxmltools "
      "zipmap=False";
  return Unimplemented(
      "unsupported operators: ",
      with_nodes.size() <= kMaxListBytes ? with_nodes : absl::StrJoin(lacking, ", "),
      lacking.contains("ai.onnx.ml.ZipMap") ? kZipMapAdvice : "");
}

}  // namespace quern::onnx_import
