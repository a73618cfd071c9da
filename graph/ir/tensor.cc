#include "graph/ir/tensor.h"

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

struct HeapStorage : Tensor::Storage {
  std::string bytes;
};

}  // namespace

Tensor::Tensor(TensorType type, std::string bytes) : type_(std::move(type)) {
  auto storage = std::make_shared<HeapStorage>();
  bytes_ = storage->bytes = std::move(bytes);
  storage_ = std::move(storage);
}

Tensor Tensor::MovedTo(std::shared_ptr<const Storage> storage, const char* data) const {
  Tensor result = *this;
  result.storage_ = std::move(storage);
  result.bytes_ = {data, bytes_.size()};
  return result;
}

absl::StatusOr<Tensor> Tensor::FromBytes(TensorType type, std::string bytes) {
  ABSL_RETURN_IF_ERROR(CheckStaticShape(type.shape));
  if (std::ssize(bytes) != type.bytes()) {
    return InvalidArgument(type, " needs ", type.bytes(), " bytes, got ", bytes.size());
  }
  return Tensor(std::move(type), std::move(bytes));
}

Tensor Tensor::FromFloats(Dims shape, std::span<const float> values) {
  return FromValues({DataType::kFloat32, std::move(shape)}, values);
}

Tensor Tensor::FromInts(const Dims& values) {
  return FromValues<int64_t>({DataType::kInt64, {std::ssize(values)}}, values);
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
  if (type.data_type == DataType::kFloat64) return FromValues(std::move(type), values);
  if (type.data_type != DataType::kFloat32) {
    return InvalidArgument("a list of floats cannot fill ", type);
  }
  return FromFloats(type.shape, std::vector<float>(values.begin(), values.end()));
}

absl::StatusOr<Dims> Tensor::ToInts() const {
  const auto widen = [](auto values) { return Dims(values.begin(), values.end()); };
  if (type_.data_type == DataType::kInt64) return widen(values<int64_t>());
  if (type_.data_type == DataType::kInt32) return widen(values<int32_t>());
  return InvalidArgument("expected int32 or int64, got ", type_);
}

}  // namespace quern
