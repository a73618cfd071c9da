#include "graph/ir/data_type.h"

#include <algorithm>

namespace quern {
namespace {

struct Traits {
  DataType type;
  std::string_view name;
  int64_t bytes;
  bool is_float = false;
};

constexpr Traits kTraits[] = {
    {DataType::kFloat32, "float32", 4, true},
    {DataType::kFloat64, "float64", 8, true},
    {DataType::kFloat16, "float16", 2, true},
    {DataType::kBfloat16, "bfloat16", 2, true},
    {DataType::kInt8, "int8", 1},
    {DataType::kInt16, "int16", 2},
    {DataType::kInt32, "int32", 4},
    {DataType::kInt64, "int64", 8},
    {DataType::kUint8, "uint8", 1},
    {DataType::kUint16, "uint16", 2},
    {DataType::kUint32, "uint32", 4},
    {DataType::kUint64, "uint64", 8},
    {DataType::kBool, "bool", 1},
};

const Traits& TraitsOf(DataType type) { return *std::ranges::find(kTraits, type, &Traits::type); }

}  // namespace

std::optional<DataType> DataTypeFromNumber(int64_t number) {
  for (const Traits& traits : kTraits) {
    if (static_cast<int64_t>(traits.type) == number) return traits.type;
  }
  return std::nullopt;
}

std::optional<DataType> DataTypeFromName(std::string_view name) {
  for (const Traits& traits : kTraits) {
    if (traits.name == name) return traits.type;
  }
  return std::nullopt;
}

std::string_view Name(DataType type) { return TraitsOf(type).name; }
int64_t ElementBytes(DataType type) { return TraitsOf(type).bytes; }
bool IsFloat(DataType type) { return TraitsOf(type).is_float; }

bool Holds(DataType type, int64_t value) {
  if (type == DataType::kBool) return value == 0 || value == 1;
  const int64_t top_bits = value >> (8 * ElementBytes(type) - 1);
  return top_bits == 0 || top_bits == (Name(type).starts_with("uint") ? 1 : -1);
}

}  // namespace quern
