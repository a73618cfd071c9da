#include "graph/onnx/nodes.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "graph/ir/errors.h"

namespace quern::onnx_import {
namespace {

// Before the oldest, operators broadcast by other rules. A newer one may change what they mean.
constexpr int64_t kOldestOpset = 7, kNewestOpset = 27;

bool IsStandard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace

std::string QualifiedName(const std::string& domain, const std::string& name) {
  return IsStandard(domain) ? name : absl::StrCat(domain, ".", name);
}

const std::string& NodeName(const onnx::NodeProto& node) {
  return node.name().empty() && !node.output().empty() ? node.output(0) : node.name();
}

bool HasBodies(const onnx::NodeProto& node) {
  return IsStandard(node.domain()) && std::ranges::count(kOperatorsWithBodies, node.op_type()) != 0;
}

std::vector<std::string_view> NamesRead(const onnx::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& body = attribute.g();
    absl::flat_hash_set<std::string_view> seen;
    for (const auto& input : body.input()) seen.insert(input.name());
    for (const auto& initializer : body.initializer()) seen.insert(initializer.name());
    for (const auto& inner : body.node()) seen.insert(inner.output().begin(), inner.output().end());
    const auto add = [&](std::string_view name) {
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const auto& inner : body.node()) std::ranges::for_each(NamesRead(inner), add);
    for (const auto& output : body.output()) add(output.name());
  }
  std::erase(names, "");
  return names;
}

std::vector<std::string> OutputNames(const onnx::GraphProto& graph) {
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto& output : graph.output()) names.push_back(output.name());
  return names;
}

// Protobuf's parser bounds the depth.
void VisitNested(const onnx::NodeProto& node,
                 const std::function<void(const onnx::NodeProto&)>& visit) {
  visit(node);
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) VisitNested(inner, visit);
  }
}

absl::StatusOr<int64_t> ReadOpset(const Opsets& opsets) {
  int64_t standard = 0;
  for (const onnx::OperatorSetIdProto& opset : opsets) {
    if (opset.domain() == kQuernDomain && opset.version() != 1) {
      return Unimplemented("expected version 1 of the quern domain, got ", opset.version());
    }
    if (!IsStandard(opset.domain())) continue;
    standard = opset.version();
    if (standard < kOldestOpset || standard > kNewestOpset) {
      return Unimplemented("expected an opset from ", kOldestOpset, " to ", kNewestOpset, ", got ",
                           standard);
    }
  }
  return standard;
}

}  // namespace quern::onnx_import
