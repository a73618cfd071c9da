#include "graph/ir/tensor.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace quern {
namespace {

static_assert(std::endian::native == std::endian::little);

absl::Status CheckStaticShape(const Dims& shape) {
  if (!IsStatic(shape)) return InvalidArgument("shape ", ToString(shape), " has a negative extent");
  return CheckShape(shape);
}

absl::Status CheckValueCount(const TensorType& type, int64_t count) {
  ABSL_RETURN_IF_ERROR(CheckStaticShape(type.shape));
  if (count == type.elements()) return absl::OkStatus();
  return InvalidArgument(type, " needs ", type.elements(), " values, got ", count);
}

template <typename T>
std::string BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
T RoundTo(double value) {
  return static_cast<T>(value);
}

template <typename Round>
std::string BytesOf(std::span<const double> values, Round round) {
  std::vector<decltype(round(0))> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), round);
  return BytesOf(std::span(std::as_const(rounded)));
}

struct HeapStorage : Tensor::Storage {
  std::string bytes;
};

}  // namespace

Tensor::Bytes Tensor::Bytes::OnHeap(std::string bytes) {
  auto storage = std::make_shared<HeapStorage>();
  const std::string_view data = storage->bytes = std::move(bytes);
  return {std::move(storage), data};
}

absl::StatusOr<Tensor> Tensor::FromBytes(TensorType type, Bytes bytes) {
  ABSL_RETURN_IF_ERROR(CheckStaticShape(type.shape));
  if (std::ssize(bytes.data) != type.bytes()) {
    return InvalidArgument(type, " needs ", type.bytes(), " bytes, got ", bytes.data.size());
  }
  return Tensor(std::move(type), std::move(bytes));
}

Tensor Tensor::FromFloats(Dims shape, std::span<const float> values) {
  return {{DataType::kFloat32, std::move(shape)}, BytesOf(values)};
}

Tensor Tensor::FromInts(const Dims& values) {
  return {{DataType::kInt64, {std::ssize(values)}}, BytesOf<int64_t>(values)};
}

absl::StatusOr<Tensor> Tensor::FromInts(TensorType type, std::span<const int64_t> values) {
  ABSL_RETURN_IF_ERROR(CheckValueCount(type, std::ssize(values)));
  const int64_t element_bytes = ElementBytes(type.data_type);
  std::string bytes;
  for (const int64_t& value : values) {
    bytes.append(reinterpret_cast<const char*>(&value), element_bytes);
  }
  return Tensor(std::move(type), std::move(bytes));
}

absl::StatusOr<Tensor> Tensor::FromDoubles(TensorType type, std::span<const double> values) {
  ABSL_RETURN_IF_ERROR(CheckValueCount(type, std::ssize(values)));
  switch (type.data_type.storage()) {
    case DataType::kFloat64:
      return Tensor(std::move(type), BytesOf(values));
    case DataType::kFloat32:
      return Tensor(std::move(type), BytesOf(values, RoundTo<float>));
    case DataType::kFloat16:
      return Tensor(std::move(type), BytesOf(values, RoundTo<_Float16>));
    case DataType::kBfloat16:
      return Tensor(std::move(type), BytesOf(values, ToBfloat16));
    default:
      return InvalidArgument("a list of floats cannot fill ", type);
  }
}

absl::StatusOr<Dims> Tensor::ToInts() const {
  const auto widen = [](auto values) { return Dims(values.begin(), values.end()); };
  if (type_.data_type == DataType::kInt64) return widen(values<int64_t>());
  if (type_.data_type == DataType::kInt32) return widen(values<int32_t>());
  return InvalidArgument("expected int32 or int64, got ", type_);
}

}  // namespace quern
