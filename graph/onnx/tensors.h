// ONNX's tensors, types and attributes as the IR's.
#pragma once

#include "graph/ir/graph_source.h"
#include "graph/onnx/lowerings/onnx_node.h"
#include "onnx/onnx_pb.h"

namespace quern::onnx_import {

// The tensors of one model. Reading one moves its data here and leaves its number in the message,
// so that a body can be lowered twice, or copied, at no cost.
class TensorTable {
 public:
  explicit TensorTable(const GraphSource& source) : source_(source) {}

  absl::StatusOr<Tensor> Read(onnx::TensorProto& stored);
  // Gives it the next number. One that is absent only takes up a number.
  void Add(std::optional<Tensor> tensor) { tensors_.push_back(std::move(tensor)); }
  static void ReferTo(size_t number, onnx::TensorProto& stored);

 private:
  const GraphSource& source_;
  std::vector<std::optional<Tensor>> tensors_;
};

// For a tensor of strings, which the table does not hold.
OnnxNode::TextTensor ReadStrings(const onnx::TensorProto& stored);

absl::StatusOr<OnnxNode::AttributeMap> ReadAttributes(onnx::NodeProto& stored,
                                                      TensorTable& tensors);

// A tensor, or an optional one.
absl::StatusOr<ValueType> ReadType(const onnx::TypeProto& stored);
std::vector<std::string> ReadAxisNames(const onnx::TypeProto& stored);

}  // namespace quern::onnx_import
