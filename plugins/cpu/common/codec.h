#pragma once

#include "plugins/sdk/problem.h"

namespace quern::cpu {

// Holds every int64 and every uint64.
using Wide = __int128;

// Reads and writes the elements of one type, whichever it is. The naive algorithms are written
// once against it, instead of being compiled for each type.
class Codec {
 public:
  explicit Codec(const sdk::Tensor& tensor)
      : type_(tensor.data_type),
        is_float_(tensor.is_float()),
        scale_(tensor.scale),
        zero_point_(tensor.zero_point) {}

  QuernDataType type() const { return type_; }
  // Floats and quantized numbers, as opposed to integers and bools.
  bool is_real() const { return is_float_ || scale_ != 0; }
  bool is_signed() const;
  int bits() const { return 8 * static_cast<int>(sdk::ElementBytes(type_)); }

  // What the element stands for.
  double Real(const void* base, int64_t offset) const;
  // The same with no rounding of a 64-bit integer, for comparisons.
  long double Exact(const void* base, int64_t offset) const {
    return is_real() ? Real(base, offset) : static_cast<long double>(Integer(base, offset));
  }
  // The same without a quantized type's scale, which leaves an exact integer.
  double Units(const void* base, int64_t offset) const;
  // The same for an element of an 8-bit type.
  int32_t ByteUnits(uint8_t stored) const {
    return (type_ == QUERN_INT8 ? static_cast<int8_t>(stored) : stored) - zero_point_;
  }
  // What is stored, for any type but a float.
  Wide Integer(const void* base, int64_t offset) const;

  // Floats and quantized types round to nearest even. Integers truncate and saturate, and take NaN
  // as 0.
  void StoreReal(void* base, int64_t offset, double value) const;
  void StoreUnits(void* base, int64_t offset, double units) const;
  // Wraps.
  void StoreInteger(void* base, int64_t offset, Wide value) const;
  Wide Wrapped(Wide value) const;

  Wide Lowest() const { return is_signed() ? -(Wide{1} << (bits() - 1)) : 0; }
  Wide Highest() const { return type_ == QUERN_BOOL ? 1 : Lowest() + (Wide{1} << bits()) - 1; }

 private:
  Wide Saturated(double value) const;

  QuernDataType type_;
  bool is_float_;
  float scale_;
  int32_t zero_point_;
};

}  // namespace quern::cpu
