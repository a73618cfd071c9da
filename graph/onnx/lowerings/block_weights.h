// Products with weights that have few bits, or a scale for each block of a column.
#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// `left` times input 1, if that is a constant matrix which DequantizeLinear gives from such
// weights.
std::optional<Expression> ProductWithBlockWeights(OnnxNode& node, Expression left,
                                                  int64_t column_axis);

}  // namespace quern::onnx_import
