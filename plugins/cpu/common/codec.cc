#include "plugins/cpu/common/codec.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace quern::cpu {
namespace {

template <typename T>
T Read(const void* base, int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const T*>(base) + offset, sizeof(T));
  return value;
}

template <typename T>
void Write(void* base, int64_t offset, T value) {
  std::memcpy(static_cast<T*>(base) + offset, &value, sizeof(T));
}

uint16_t ToBfloat16(double value) {
  if (std::isnan(value)) return 0x7FC0;
  // It is rounded while still a double, and so only once: to 8 significant bits, or to fewer for a
  // subnormal.
  int exponent = 0;
  std::frexp(value, &exponent);
  const int last_bit = std::max(exponent, std::numeric_limits<float>::min_exponent) - 8;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_bit)), last_bit);
  return std::bit_cast<uint32_t>(static_cast<float>(rounded)) >> 16;
}

}  // namespace

bool Codec::is_signed() const {
  return type_ == QUERN_INT8 || type_ == QUERN_INT16 || type_ == QUERN_INT32 ||
         type_ == QUERN_INT64;
}

Wide Codec::Integer(const void* base, int64_t offset) const {
  switch (type_) {
    case QUERN_BOOL:
      return Read<uint8_t>(base, offset) != 0 ? 1 : 0;
    case QUERN_INT8:
    case QUERN_UINT8:
      return Wrapped(Read<uint8_t>(base, offset));
    case QUERN_INT16:
    case QUERN_UINT16:
      return Wrapped(Read<uint16_t>(base, offset));
    case QUERN_INT32:
    case QUERN_UINT32:
      return Wrapped(Read<uint32_t>(base, offset));
    default:
      return Wrapped(Read<uint64_t>(base, offset));
  }
}

double Codec::Units(const void* base, int64_t offset) const {
  switch (type_) {
    case QUERN_FLOAT32:
      return Read<float>(base, offset);
    case QUERN_FLOAT64:
      return Read<double>(base, offset);
    case QUERN_FLOAT16:
      return Read<_Float16>(base, offset);
    case QUERN_BFLOAT16:
      return std::bit_cast<float>(uint32_t{Read<uint16_t>(base, offset)} << 16);
    default:
      return static_cast<double>(Integer(base, offset) - zero_point_);
  }
}

double Codec::Real(const void* base, int64_t offset) const {
  const double units = Units(base, offset);
  return scale_ == 0 ? units : static_cast<float>(units) * scale_;
}

Wide Codec::Wrapped(Wide value) const {
  const auto low = static_cast<uint64_t>(value) << (64 - bits());
  return is_signed() ? Wide{static_cast<int64_t>(low) >> (64 - bits())}
                     : Wide{low >> (64 - bits())};
}

Wide Codec::Saturated(double value) const {
  if (value >= static_cast<double>(Highest())) return Highest();
  return value <= static_cast<double>(Lowest()) ? Lowest() : static_cast<Wide>(value);
}

void Codec::StoreInteger(void* base, int64_t offset, Wide value) const {
  if (type_ == QUERN_BOOL) value = value != 0 ? 1 : 0;
  const int64_t bytes = sdk::ElementBytes(type_);
  std::memcpy(static_cast<char*>(base) + offset * bytes, &value, bytes);
}

void Codec::StoreUnits(void* base, int64_t offset, double units) const {
  if (scale_ == 0) return StoreReal(base, offset, units);
  // The largest float below 2^31 bounds an int32, as on a GPU. NaN gives the lower bound.
  const double stored = std::min(std::nearbyint(units) + zero_point_, 2147483520.0);
  StoreInteger(base, offset, std::isnan(stored) ? Lowest() : Saturated(stored));
}

void Codec::StoreReal(void* base, int64_t offset, double value) const {
  if (scale_ != 0) return StoreUnits(base, offset, static_cast<float>(value) / scale_);
  switch (type_) {
    case QUERN_FLOAT32:
      return Write(base, offset, static_cast<float>(value));
    case QUERN_FLOAT64:
      return Write(base, offset, value);
    case QUERN_FLOAT16:
      return Write(base, offset, static_cast<_Float16>(value));
    case QUERN_BFLOAT16:
      return Write(base, offset, ToBfloat16(value));
    case QUERN_BOOL:
      return StoreInteger(base, offset, value != 0 ? 1 : 0);
    default:
      return StoreInteger(base, offset, std::isnan(value) ? 0 : Saturated(value));
  }
}

}  // namespace quern::cpu
