// ONNX's tensors, types and attributes as the IR's.
#pragma once

#include "graph/onnx/external_data.h"
#include "graph/onnx/lowerings/onnx_node.h"
#include "onnx/onnx_pb.h"

namespace quern::onnx_import {

// These two take the data out of `stored`.
absl::StatusOr<Tensor> ReadTensor(onnx::TensorProto& stored, const ExternalData& external);
absl::StatusOr<OnnxNode::AttributeMap> ReadAttributes(onnx::NodeProto& stored,
                                                      const ExternalData& external);

absl::StatusOr<TensorType> ReadType(const onnx::TypeProto& stored);

}  // namespace quern::onnx_import
