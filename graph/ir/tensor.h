#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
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
    // Whether the bytes are mapped from a file, and so take memory only while they are read.
    virtual bool is_on_disk() const { return false; }
    // Hints that they will not be read for a while, and that they are about to be.
    virtual void PageOut() const {}
    virtual void PageIn() const {}

    // Remembers what `compute` gives the first time.
    const std::string& Digest(const std::function<std::string()>& compute) const {
      const std::scoped_lock lock(digest_mutex_);
      if (digest_.empty()) digest_ = compute();
      return digest_;
    }

   private:
    mutable std::mutex digest_mutex_;
    mutable std::string digest_;
  };

  // All that one storage holds.
  struct Bytes {
    static Bytes OnHeap(std::string bytes);

    std::shared_ptr<const Storage> storage;
    std::string_view data;
  };

  // Takes over little-endian bytes, checking the shape and their number.
  static absl::StatusOr<Tensor> FromBytes(TensorType type, Bytes bytes);
  static absl::StatusOr<Tensor> FromBytes(TensorType type, std::string bytes) {
    return FromBytes(std::move(type), Bytes::OnHeap(std::move(bytes)));
  }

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

  const Storage& storage() const { return *storage_; }
  const TensorType& type() const { return type_; }
  std::string_view bytes() const { return bytes_; }

  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  // Fails unless the type is int32 or int64.
  absl::StatusOr<Dims> ToInts() const;

 private:
  Tensor(TensorType type, Bytes bytes)
      : type_(std::move(type)), storage_(std::move(bytes.storage)), bytes_(bytes.data) {}
  Tensor(TensorType type, std::string bytes)
      : Tensor(std::move(type), Bytes::OnHeap(std::move(bytes))) {}

  TensorType type_;
  std::shared_ptr<const Storage> storage_;
  std::string_view bytes_;
};

}  // namespace quern
