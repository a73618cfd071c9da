#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quern {

// A quantized type stands for (stored - zero_point) * scale, and both numbers are part of the type.
class DataType {
 public:
  // Numbered as in ONNX, graph.proto and the plugin ABI.
  enum Storage : int32_t {
    kFloat32 = 1,
    kUint8 = 2,
    kInt8 = 3,
    kUint16 = 4,
    kInt16 = 5,
    kInt32 = 6,
    kInt64 = 7,
    // During a run, each element is the int64 number of a string in that run's table. So kernels
    // move strings as they move integers, and equal strings have equal numbers.
    kString = 8,
    kBool = 9,
    kFloat16 = 10,
    kFloat64 = 11,
    kUint32 = 12,
    kUint64 = 13,
    kBfloat16 = 16,
  };

  // NOLINTNEXTLINE(google-explicit-constructor): a storage type is a type.
  constexpr DataType(Storage storage = kFloat32) : storage_(storage) {}
  // int8 or uint8, or int32 with no zero point.
  static absl::StatusOr<DataType> Quantized(Storage storage, double scale, int64_t zero_point = 0);

  Storage storage() const { return storage_; }
  bool quantized() const { return scale_ != 0; }
  float scale() const { return scale_; }
  int32_t zero_point() const { return zero_point_; }

  // "float32" or "uint8(scale=0.5,zero_point=3)". Equal only for equal types.
  std::string ToString() const;
  bool operator==(const DataType&) const = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, DataType type) {
    sink.Append(type.ToString());
  }

 private:
  Storage storage_;
  float scale_ = 0;
  int32_t zero_point_ = 0;
};

std::optional<DataType> DataTypeFromNumber(int64_t number);
std::optional<DataType> DataTypeFromName(std::string_view name);
// Of those that kernels compute with, which leaves out strings.
std::vector<std::string> DataTypeNames();

int64_t ElementBytes(DataType type);
bool IsFloat(DataType type);
// Neither bool, string nor quantized.
bool IsInteger(DataType type);
// Whether an integer or bool storage type can represent the value.
bool Holds(DataType type, int64_t value);
// The bits of the nearest bfloat16, with ties to even.
uint16_t ToBfloat16(float value);

}  // namespace quern
