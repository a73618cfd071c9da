#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// The IR has no constant strings, so each run picks them from a list of their bytes.
ValueId EmitStrings(NodeEmitter& emitter, const OnnxNode::TextTensor& strings);

}  // namespace quern::onnx_import
