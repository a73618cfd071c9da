// ONNX's three operators that repeat a body, each as the IR's Loop.
#pragma once

#include "graph/ir/control_flow.h"
#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// `body` lowers the node's ONNX body, given a value for each of that body's inputs. Errors are left
// in the node.
std::vector<ValueId> LowerLoop(OnnxNode& node, BodyWriter body);
std::vector<ValueId> LowerScan(OnnxNode& node, BodyWriter body);
std::vector<ValueId> LowerSequenceMap(OnnxNode& node, BodyWriter body);

}  // namespace quern::onnx_import
