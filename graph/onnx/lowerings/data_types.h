#pragma once

#include "graph/ir/data_type.h"

namespace quern::onnx_import {

// Refuses, by its ONNX name, a type that the IR lacks.
absl::StatusOr<DataType> ReadDataType(int64_t number);

}  // namespace quern::onnx_import
