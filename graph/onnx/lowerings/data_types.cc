#include "graph/onnx/lowerings/data_types.h"

#include "graph/ir/errors.h"
#include "onnx/onnx_pb.h"

namespace quern::onnx_import {

absl::StatusOr<DataType> ReadDataType(int64_t number) {
  if (const std::optional<DataType> type = DataTypeFromNumber(number)) return *type;
  const std::string& name = onnx::TensorProto::DataType_Name(static_cast<int>(number));
  return Unimplemented("unsupported data type ", name.empty() ? absl::StrCat(number) : name);
}

std::optional<DataType> FourBitType(int64_t number) {
  if (number == onnx::TensorProto::INT4) return *DataType::Quantized(DataType::kInt8, 1);
  if (number == onnx::TensorProto::UINT4) return *DataType::Quantized(DataType::kUint8, 1);
  return std::nullopt;
}

}  // namespace quern::onnx_import
