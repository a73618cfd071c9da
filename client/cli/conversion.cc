#include "client/cli/conversion.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/str_format.h"
#include "client/cli/console.h"

namespace quern::cli {
namespace {

// It holds every value of every type exactly.
using AnyNumber = long double;
static_assert(std::numeric_limits<AnyNumber>::digits >= 64);

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(AnyNumber value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    // To the nearest, and to the even one of two. That would carry some NaNs into infinity.
    bits = std::isnan(value) ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  explicit operator AnyNumber() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

struct ElementType {
  std::string_view name;
  size_t bytes;
  bool is_float;
  AnyNumber (*load)(const char* element);
  // An integer type stores nothing if the value is beyond its range.
  void (*store)(AnyNumber value, char* element);
};

template <typename T>
constexpr ElementType TypeNamed(std::string_view name) {
  return {name, sizeof(T), !std::is_integral_v<T>,
          [](const char* element) {
            std::conditional_t<std::is_same_v<T, bool>, uint8_t, T> value;
            std::memcpy(&value, element, sizeof(T));
            return static_cast<AnyNumber>(value);
          },
          [](AnyNumber value, char* element) {
            if constexpr (std::is_integral_v<T>) {
              using Range = std::numeric_limits<T>;
              if (std::isnan(value) || value < Range::min() || value > Range::max()) return;
            }
            const auto narrow = static_cast<T>(value);
            std::memcpy(element, &narrow, sizeof(T));
          }};
}

constexpr ElementType kElementTypes[] = {
    TypeNamed<float>("FP32"),      TypeNamed<double>("FP64"),     TypeNamed<_Float16>("FP16"),
    TypeNamed<Bfloat16>("BF16"),   TypeNamed<bool>("BOOL"),       TypeNamed<int8_t>("INT8"),
    TypeNamed<int16_t>("INT16"),   TypeNamed<int32_t>("INT32"),   TypeNamed<int64_t>("INT64"),
    TypeNamed<uint8_t>("UINT8"),   TypeNamed<uint16_t>("UINT16"), TypeNamed<uint32_t>("UINT32"),
    TypeNamed<uint64_t>("UINT64"),
};

}  // namespace

absl::StatusOr<client::Tensor> ConvertTensor(client::Tensor tensor, std::string_view datatype) {
  if (tensor.datatype == datatype) return tensor;
  const auto* from = std::ranges::find(kElementTypes, tensor.datatype, &ElementType::name);
  const auto* to = std::ranges::find(kElementTypes, datatype, &ElementType::name);
  if (from == std::end(kElementTypes) || to == std::end(kElementTypes))
    return Mistake("cannot convert ", tensor.datatype, " to ", datatype);
  const bool may_round = from->is_float && to->is_float;
  const size_t count = tensor.data.size() / from->bytes;
  std::string converted(count * to->bytes, 0);
  for (size_t i = 0; i < count; ++i) {
    const AnyNumber value = from->load(&tensor.data[i * from->bytes]);
    to->store(value, &converted[i * to->bytes]);
    const AnyNumber kept = to->load(&converted[i * to->bytes]);
    if (may_round ? std::isinf(kept) == std::isinf(value) : kept == value) continue;
    return Mistake("cannot convert ", tensor.datatype, " to ", datatype, ": element ", i, " is ",
                   absl::StrFormat("%.*g", from->is_float ? 15 : 20, value), ", which ", datatype,
                   " cannot hold");
  }
  tensor.datatype = datatype;
  tensor.data = std::move(converted);
  return tensor;
}

}  // namespace quern::cli
