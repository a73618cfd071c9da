#pragma once

#include "graph/ir/operator.h"
#include "graph/onnx/functions.h"

namespace quern::onnx_import {

// Looks over all that the graph can reach before any of it is lowered, so that one error can list
// every operator that is missing. One that only a branch uses is no error by itself.
absl::Status Survey(const onnx::GraphProto& graph, const Functions& functions,
                    const OperatorRegistry& registry);

// A plugin's declaration comes before a function that the model has for the same node.
bool IsPluginOperator(const onnx::NodeProto& node, const OperatorRegistry& registry);

}  // namespace quern::onnx_import
