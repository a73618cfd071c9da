#pragma once

#include "graph/ir/data_type.h"

namespace quern::onnx_import {

// Refuses, by its ONNX name, a type that the IR lacks.
absl::StatusOr<DataType> ReadDataType(int64_t number);

// The IR has no type of 4 bits. An int4 or a uint4 takes a byte, as the quantized type with a scale
// of 1, which ONNX has no other use for. So it keeps its mark through any operator that only moves
// elements, and a Cast gives its value. Empty for the number of any other type.
std::optional<DataType> FourBitType(int64_t number);
inline bool HasFourBits(DataType type) {
  return type.scale() == 1 && type.zero_point() == 0 && ElementBytes(type) == 1;
}

}  // namespace quern::onnx_import
