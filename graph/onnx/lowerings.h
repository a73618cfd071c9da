// How each ONNX operator is written in the IR.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "graph/onnx/onnx_node.h"

namespace quern::onnx_import {

// Returns the value of the node's first output.
using Lowering = std::function<ValueId(OnnxNode&)>;
using LoweringTable = std::map<std::string, Lowering, std::less<>>;

// Null if there is none.
const Lowering* FindLowering(std::string_view op_type);

void AddArithmeticLowerings(LoweringTable& table);
void AddImageLowerings(LoweringTable& table);
void AddShapeLowerings(LoweringTable& table);

// begin, begin + 1, ... up to before end.
Dims Range(int64_t begin, int64_t end);

}  // namespace quern::onnx_import
