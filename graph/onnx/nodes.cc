#include "graph/onnx/nodes.h"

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
