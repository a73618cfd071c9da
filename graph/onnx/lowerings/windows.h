// The attributes of sliding windows, which convolutions and pooling share.
#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

Attributes Window(OnnxNode& node);

// The IR has windows of up to two axes. These are the attributes of one of three axes, split into
// those of its first axis and those of the other two.
struct SplitWindow {
  SplitWindow(NodeEmitter& emitter, const Attributes& window);

  Attributes depth, plane;
};

}  // namespace quern::onnx_import
