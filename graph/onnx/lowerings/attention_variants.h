#pragma once

#include "absl/functional/function_ref.h"
#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// Lowers the graph in this attribute on one value, and returns the graph's outputs. If there is no
// such graph, it returns the value.
using GraphApplier =
    absl::FunctionRef<absl::StatusOr<std::vector<ValueId>>(std::string_view attribute, ValueId)>;

ValueId LowerFlexAttention(OnnxNode& node, GraphApplier apply);

}  // namespace quern::onnx_import
