// Questions about ONNX's nodes as they are stored.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "onnx/onnx_pb.h"

namespace quern::onnx_import {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Opsets = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

// Its operators are the IR's own, and Variable, which makes a variable of an initializer.
inline constexpr std::string_view kQuernDomain = "quern";

// "Name" in the standard domain, and otherwise "domain.Name".
std::string QualifiedName(const std::string& domain, const std::string& name);
inline std::string OperatorName(const onnx::NodeProto& node) {
  return QualifiedName(node.domain(), node.op_type());
}
const std::string& NodeName(const onnx::NodeProto& node);

inline constexpr std::string_view kFlexAttention = "ai.onnx.preview.FlexAttention";
inline constexpr std::string_view kOperatorsWithBodies[] = {"If", "Loop", "Scan", "SequenceMap",
                                                            kFlexAttention};
bool HasBodies(const onnx::NodeProto& node);

// Its inputs, and the tensors around it that its bodies read.
std::vector<std::string_view> NamesRead(const onnx::NodeProto& node);
std::vector<std::string> OutputNames(const onnx::GraphProto& graph);

// The node, and those of the graphs in its attributes.
void VisitNested(const onnx::NodeProto& node,
                 const std::function<void(const onnx::NodeProto&)>& visit);

// The version of the standard domain, or 0 if it is not among them.
absl::StatusOr<int64_t> ReadOpset(const Opsets& opsets);
// Refuses a standard operator whose definition in this opset is older than the oldest that Quern
// reads.
absl::Status CheckOpset(const onnx::NodeProto& node, int64_t opset);

}  // namespace quern::onnx_import
