#include "server/api/elements.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace quern::api {
namespace {

template <typename T>
T Load(std::string_view data, size_t index) {
  T value;
  std::memcpy(&value, &data[index * sizeof(T)], sizeof(T));
  return value;
}

// Little-endian, so a narrower integer is the first bytes of a wider one.
template <typename T>
bool Append(T value, std::string& data, size_t bytes = sizeof(T)) {
  data.append(reinterpret_cast<const char*>(&value), bytes);
  return true;
}

}  // namespace

Element ElementAt(DataType type, std::string_view data, size_t index) {
  switch (type.storage()) {
    case DataType::kBool:
      return data[index] != 0;
    case DataType::kInt8:
      return int64_t{Load<int8_t>(data, index)};
    case DataType::kInt16:
      return int64_t{Load<int16_t>(data, index)};
    case DataType::kInt32:
      return int64_t{Load<int32_t>(data, index)};
    case DataType::kInt64:
    case DataType::kString:
      return Load<int64_t>(data, index);
    case DataType::kUint8:
      return uint64_t{Load<uint8_t>(data, index)};
    case DataType::kUint16:
      return uint64_t{Load<uint16_t>(data, index)};
    case DataType::kUint32:
      return uint64_t{Load<uint32_t>(data, index)};
    case DataType::kUint64:
      return Load<uint64_t>(data, index);
    case DataType::kFloat16:
      return static_cast<double>(Load<_Float16>(data, index));
    case DataType::kBfloat16:
      return double{std::bit_cast<float>(uint32_t{Load<uint16_t>(data, index)} << 16)};
    case DataType::kFloat32:
      return double{Load<float>(data, index)};
    case DataType::kFloat64:
      break;
  }
  return Load<double>(data, index);
}

bool AppendElement(DataType type, Element element, std::string& data) {
  if (const bool* truth = std::get_if<bool>(&element))
    return type == DataType::kBool && Append(*truth, data);
  const double real = std::visit([](auto value) { return static_cast<double>(value); }, element);
  if (type == DataType::kFloat64) return Append(real, data);
  if (type == DataType::kFloat32) return Append(static_cast<float>(real), data);
  if (type == DataType::kFloat16) return Append(static_cast<_Float16>(real), data);
  if (type == DataType::kBfloat16) return Append(ToBfloat16(static_cast<float>(real)), data);
  if (const uint64_t* large = std::get_if<uint64_t>(&element);
      large != nullptr && *large > INT64_MAX)
    return type == DataType::kUint64 && Append(*large, data);
  // From 2^53 on, a float may not be the integer that was written.
  if (std::holds_alternative<double>(element) &&
      (std::trunc(real) != real || std::abs(real) >= 0x1p53))
    return false;
  const int64_t whole = std::visit([](auto value) { return static_cast<int64_t>(value); }, element);
  return Holds(type, whole) && Append(whole, data, ElementBytes(type));
}

}  // namespace quern::api
