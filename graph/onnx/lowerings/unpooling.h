#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// MaxPool's second output. It leaves the node's attributes for the first.
ValueId MaxPoolIndices(OnnxNode& node);

}  // namespace quern::onnx_import
