#include "graph/ir/packed_strings.h"

#include <cstring>

namespace quern {
namespace {

int64_t PackedLengthAt(const char* prefix) {
  uint32_t length = 0;
  std::memcpy(&length, prefix, sizeof(length));
  return length;
}

}  // namespace

void AppendPacked(std::string_view element, std::string& packed) {
  const auto length = static_cast<uint32_t>(element.size());
  packed.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(element);
}

absl::Status CheckPacked(const TensorType& type, std::string_view packed) {
  if (type.data_type != DataType::kString) {
    if (std::ssize(packed) == type.bytes()) return absl::OkStatus();
    return InvalidArgument("expected ", type.bytes(), " bytes for ", type, ", got ", packed.size());
  }
  int64_t count = 0;
  for (; !packed.empty(); ConsumePacked(packed), ++count) {
    const int64_t rest = std::ssize(packed) - kStringPrefixBytes;
    if (rest < 0 || PackedLengthAt(&packed.front()) > rest) {
      return InvalidArgument("string ", count,
                             " is cut short; each needs its length in 4 bytes, and then its bytes");
    }
  }
  if (count == type.elements()) return absl::OkStatus();
  return InvalidArgument("expected ", type.elements(), " strings for the shape ",
                         ToString(type.shape), ", got ", count);
}

std::string_view ConsumePacked(std::string_view& packed) {
  const std::string_view element =
      packed.substr(kStringPrefixBytes, PackedLengthAt(&packed.front()));
  packed.remove_prefix(kStringPrefixBytes + element.size());
  return element;
}

std::string_view PackedData(const TensorType& type, const void* data) {
  const char *begin = static_cast<const char*>(data), *end = begin;
  if (type.data_type != DataType::kString) return {begin, static_cast<size_t>(type.bytes())};
  for (int64_t i = type.elements(); i > 0; --i) end += kStringPrefixBytes + PackedLengthAt(end);
  return {begin, end};
}

}  // namespace quern
