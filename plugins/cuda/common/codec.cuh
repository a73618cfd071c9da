#pragma once

#include <bit>

#include "plugins/cuda/common/floats.cuh"

namespace quern::cuda {

// An element of any type in a register: the stored integer, or the bits of a float as a float32.
using Cell = int64_t;

// Reads, converts and writes one type as the CPU does, bit for bit. The type is the same for every
// thread, so asking for it costs no divergence.
class Codec {
 public:
  static bool Knows(const sdk::Tensor& tensor) {
    return tensor.data_type != QUERN_FLOAT64 && tensor.data_type != QUERN_BFLOAT16 &&
           tensor.data_type != QUERN_UINT64;
  }

  Codec() = default;
  // Quantizing rounds ties to even unless `ties_away` is set.
  explicit Codec(const sdk::Tensor& tensor, bool ties_away = false)
      : type_(tensor.data_type),
        bits_(static_cast<int>(8 * sdk::ElementBytes(type_))),
        scale_(tensor.scale),
        zero_point_(tensor.zero_point),
        is_float_(tensor.is_float()),
        is_signed_(type_ == QUERN_INT8 || type_ == QUERN_INT16 || type_ == QUERN_INT32 ||
                   type_ == QUERN_INT64),
        ties_away_(ties_away) {}

  // Floats and quantized numbers.
  constexpr bool is_real() const { return is_float_ || scale_ != 0; }
  constexpr int bits() const { return bits_; }
  constexpr int64_t Highest() const { return INT64_MAX >> ((is_signed_ ? 64 : 63) - bits_); }
  constexpr int64_t Lowest() const { return is_signed_ ? -Highest() - 1 : 0; }

  __device__ Cell Load(const void* base, int offset) const {
    if (type_ == QUERN_FLOAT16) return OfFloat(static_cast<const __half*>(base)[offset]);
    if (bits_ == 64) return static_cast<const int64_t*>(base)[offset];
    if (bits_ == 32) return OfInteger(static_cast<const uint32_t*>(base)[offset]);
    return OfInteger(bits_ == 16 ? static_cast<const uint16_t*>(base)[offset]
                                 : static_cast<const uint8_t*>(base)[offset]);
  }

  __device__ void Store(void* base, int offset, Cell cell) const {
    if (type_ == QUERN_FLOAT16) {
      static_cast<__half*>(base)[offset] = static_cast<__half>(Real(cell));
    } else if (bits_ == 64) {
      static_cast<int64_t*>(base)[offset] = cell;
    } else if (bits_ == 32) {
      static_cast<uint32_t*>(base)[offset] = static_cast<uint32_t>(cell);
    } else if (bits_ == 16) {
      static_cast<uint16_t*>(base)[offset] = static_cast<uint16_t>(cell);
    } else {
      static_cast<uint8_t*>(base)[offset] = static_cast<uint8_t>(cell);
    }
  }

  __device__ float Real(Cell cell) const {
    if (is_float_) return std::bit_cast<float>(static_cast<uint32_t>(cell));
    const auto units = static_cast<float>(cell - zero_point_);
    return scale_ != 0 ? units * scale_ : units;
  }

  // It wraps.
  __device__ Cell OfInteger(uint64_t value) const {
    if (type_ == QUERN_BOOL) return value != 0 ? 1 : 0;
    const int spare = 64 - bits_;
    return is_signed_ ? static_cast<int64_t>(value << spare) >> spare
                      : static_cast<int64_t>(value << spare >> spare);
  }

  __device__ Cell OfReal(float value) const {
    if (is_float_)
      return OfFloat(type_ == QUERN_FLOAT16 ? float{static_cast<__half>(value)} : value);
    if (type_ == QUERN_BOOL) return value != 0 ? 1 : 0;
    if (std::isnan(value)) return scale_ != 0 ? Lowest() : 0;
    if (scale_ == 0) return Saturated(value);
    constexpr float kLargestBelowInt32Limit = 2147483520.0F;
    const float units = value / scale_, steps = ties_away_ ? roundf(units) : rintf(units);
    return Saturated(fminf(steps + static_cast<float>(zero_point_), kLargestBelowInt32Limit));
  }

  __device__ Cell Converted(const Codec& from, Cell cell) const {
    return is_real() || from.is_real() ? OfReal(from.Real(cell)) : OfInteger(cell);
  }

 private:
  __device__ static Cell OfFloat(float value) { return std::bit_cast<uint32_t>(value); }

  __device__ Cell Saturated(float value) const {
    if (value >= static_cast<float>(Highest())) return Highest();
    return value <= static_cast<float>(Lowest()) ? Lowest() : static_cast<int64_t>(value);
  }

  QuernDataType type_ = 0;
  int bits_ = 0;
  float scale_ = 0;
  int32_t zero_point_ = 0;
  bool is_float_ = false, is_signed_ = false, ties_away_ = false;
};

}  // namespace quern::cuda
