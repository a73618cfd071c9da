#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "graph/ir/tensor_type.h"

namespace quern {

// Immutable row-major data. Copies share it.
class Tensor {
 public:
  // Keeps bytes at one address for as long as it lives.
  class Storage {
   public:
    virtual ~Storage() = default;
    // Gives up whatever memory it can restore on demand.
    virtual void PageOut() const {}
  };

  // Takes over little-endian bytes, checking the shape and their number.
  static absl::StatusOr<Tensor> FromBytes(TensorType type, std::string bytes);

  // There must be a value for each element.
  static Tensor FromFloats(Dims shape, std::span<const float> values);
  static Tensor Zeros(const TensorType& type) { return {type, std::string(type.bytes(), 0)}; }
  // A list of int64.
  static Tensor FromInts(const Dims& values);
  // Keeps the low bytes of each value, checking the shape and their number.
  static absl::StatusOr<Tensor> FromInts(TensorType type, std::span<const int64_t> values);
  // Rounds to any float type, checking the shape and the number of values.
  static absl::StatusOr<Tensor> FromDoubles(TensorType type, std::span<const double> values);

  // The same bytes under a type of the same size.
  Tensor Reinterpreted(TensorType type) const {
    Tensor result = *this;
    result.type_ = std::move(type);
    return result;
  }

  // The same value, read from a copy at `data` that the storage holds.
  Tensor MovedTo(std::shared_ptr<const Storage> storage, const char* data) const;
  // A hint that its bytes will not be read for a while.
  void PageOut() const { storage_->PageOut(); }

  const TensorType& type() const { return type_; }
  std::string_view bytes() const { return bytes_; }

  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  // Fails unless the type is int32 or int64.
  absl::StatusOr<Dims> ToInts() const;

 private:
  Tensor(TensorType type, std::string bytes);

  TensorType type_;
  std::shared_ptr<const Storage> storage_;
  std::string_view bytes_;
};

}  // namespace quern
