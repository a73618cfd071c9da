#include "graph/ir/data_type.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

enum class Family { kFloat, kSigned, kUnsigned, kBool, kString };

struct Traits {
  DataType::Storage storage;
  Family family;
  std::string_view name;
  int64_t bytes;
};

constexpr Traits kTraits[] = {
    {DataType::kFloat32, Family::kFloat, "float32", 4},
    {DataType::kFloat64, Family::kFloat, "float64", 8},
    {DataType::kFloat16, Family::kFloat, "float16", 2},
    {DataType::kBfloat16, Family::kFloat, "bfloat16", 2},
    {DataType::kInt8, Family::kSigned, "int8", 1},
    {DataType::kInt16, Family::kSigned, "int16", 2},
    {DataType::kInt32, Family::kSigned, "int32", 4},
    {DataType::kInt64, Family::kSigned, "int64", 8},
    {DataType::kUint8, Family::kUnsigned, "uint8", 1},
    {DataType::kUint16, Family::kUnsigned, "uint16", 2},
    {DataType::kUint32, Family::kUnsigned, "uint32", 4},
    {DataType::kUint64, Family::kUnsigned, "uint64", 8},
    {DataType::kBool, Family::kBool, "bool", 1},
    {DataType::kString, Family::kString, "string", 8},
};

const Traits& TraitsOf(DataType type) {
  return *std::ranges::find(kTraits, type.storage(), &Traits::storage);
}

}  // namespace

absl::StatusOr<DataType> DataType::Quantized(Storage storage, double scale, int64_t zero_point) {
  DataType type(storage);
  if (storage != kInt8 && storage != kUint8 && storage != kInt32) {
    return InvalidArgument("expected a quantized type to be int8, uint8 or int32, got ", type);
  }
  if (storage != kInt32 ? !Holds(type, zero_point) : zero_point != 0) {
    return InvalidArgument("a quantized ", type, " cannot have the zero point ", zero_point);
  }
  type.scale_ = static_cast<float>(scale);
  type.zero_point_ = static_cast<int32_t>(zero_point);
  if (!std::isnormal(type.scale_) || type.scale_ < 0) {
    return InvalidArgument("expected a positive, finite scale, got ", scale);
  }
  return type;
}

std::string DataType::ToString() const {
  std::string text(TraitsOf(*this).name);
  if (!quantized()) return text;
  return absl::StrFormat("%s(scale=%.9g%s)", text, scale_,
                         zero_point_ != 0 ? absl::StrCat(",zero_point=", zero_point_) : "");
}

std::optional<DataType> DataTypeFromNumber(int64_t number) {
  for (const Traits& traits : kTraits) {
    if (traits.storage == number) return traits.storage;
  }
  return std::nullopt;
}

std::optional<DataType> DataTypeFromName(std::string_view name) {
  for (const Traits& traits : kTraits) {
    if (traits.name == name) return traits.storage;
  }
  return std::nullopt;
}

std::vector<std::string> DataTypeNames() {
  std::vector<std::string> names;
  for (const Traits& traits : kTraits) {
    if (traits.family != Family::kString) names.emplace_back(traits.name);
  }
  return names;
}

int64_t ElementBytes(DataType type) { return TraitsOf(type).bytes; }
bool IsFloat(DataType type) { return TraitsOf(type).family == Family::kFloat; }
bool IsInteger(DataType type) {
  return !IsFloat(type) && !type.quantized() && type != DataType::kBool &&
         type != DataType::kString;
}

bool Holds(DataType type, int64_t value) {
  if (type == DataType::kBool) return value == 0 || value == 1;
  const int64_t top_bits = value >> (8 * ElementBytes(type) - 1);
  return top_bits == 0 || top_bits == (TraitsOf(type).family == Family::kUnsigned ? 1 : -1);
}

uint16_t ToBfloat16(float value) {
  // Rounding would carry some NaNs into infinity or zero.
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace quern
