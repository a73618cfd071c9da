// What Dropout and BatchNormalization do with `training_mode`.
#pragma once

#include "graph/onnx/lowerings/onnx_node.h"

namespace quern::onnx_import {

// Input 2 decides in each run whether anything is dropped.
ValueId DropoutInTraining(OnnxNode& node);
ValueId BatchNormalizationInTraining(OnnxNode& node);

}  // namespace quern::onnx_import
