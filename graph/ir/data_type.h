#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace quern {

// Numbered as in ONNX, graph.proto and the plugin ABI.
enum class DataType : int32_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

std::optional<DataType> DataTypeFromNumber(int64_t number);
std::optional<DataType> DataTypeFromName(std::string_view name);
std::string_view Name(DataType type);
int64_t ElementBytes(DataType type);
bool IsFloat(DataType type);
// Whether an integer or bool type can represent the value.
bool Holds(DataType type, int64_t value);

template <typename Sink>
void AbslStringify(Sink& sink, DataType type) {
  sink.Append(Name(type));
}

}  // namespace quern
