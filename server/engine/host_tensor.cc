#include "server/engine/host_tensor.h"

#include <bit>
#include <cstring>

#include "absl/status/status_macros.h"

namespace quern {
namespace {

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(double value) : bits(ToBfloat16(static_cast<float>(value))) {}
  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `body` with a value of the type that holds an element.
template <typename Body>
auto WithElement(DataType type, Body body) {
  switch (type.storage()) {
    case DataType::kFloat32:
      return body(float{});
    case DataType::kFloat64:
      return body(double{});
    case DataType::kFloat16:
      return body(_Float16{});
    case DataType::kBfloat16:
      return body(Bfloat16{});
    case DataType::kInt8:
      return body(int8_t{});
    case DataType::kInt16:
      return body(int16_t{});
    case DataType::kInt32:
      return body(int32_t{});
    case DataType::kInt64:
    case DataType::kString:
      return body(int64_t{});
    case DataType::kUint16:
      return body(uint16_t{});
    case DataType::kUint32:
      return body(uint32_t{});
    case DataType::kUint64:
      return body(uint64_t{});
    case DataType::kUint8:
    case DataType::kBool:
      break;
  }
  return body(uint8_t{});
}

}  // namespace

HostTensor::Range HostTensor::Range::Of(const Layout& layout) {
  if (ElementCount(layout.shape()) == 0) return {};
  Range range{0, 1};
  for (size_t axis = 0; axis < layout.shape().size(); ++axis) {
    const int64_t reach = (layout.shape()[axis] - 1) * layout.strides()[axis];
    (reach < 0 ? range.begin : range.end) += reach;
  }
  return range;
}

HostTensor::HostTensor(DataType type, Layout layout, const void* first)
    : type_(type),
      element_bytes_(ElementBytes(type)),
      layout_(std::move(layout)),
      first_(static_cast<std::byte*>(const_cast<void*>(first))) {}

absl::StatusOr<HostTensor> HostTensor::Allocate(MemoryBudget& memory, DataType type,
                                                Layout layout) {
  const auto [begin, end] = Range::Of(layout);
  ABSL_ASSIGN_OR_RETURN(Allocation allocation,
                        memory.Allocate((end - begin) * ElementBytes(type), "a check on the CPU"));
  HostTensor tensor(type, std::move(layout), allocation.get() - begin * ElementBytes(type));
  tensor.memory_ = std::make_shared<const Allocation>(std::move(allocation));
  return tensor;
}

double HostTensor::Get(int64_t offset) const {
  return WithElement(type_, [&](auto element) {
    std::memcpy(&element, Address(offset), sizeof(element));
    return static_cast<double>(element);
  });
}

void HostTensor::Set(int64_t offset, double value) const {
  WithElement(type_, [&]<typename T>(T element) {
    element = static_cast<T>(value);
    std::memcpy(Address(offset), &element, sizeof(element));
  });
}

}  // namespace quern
