#include "server/models/servable/batch_inputs.h"

#include <algorithm>
#include <cstring>

#include "graph/ir/errors.h"

namespace quern {
namespace {

using Made = inference::BatchInput;

}  // namespace

absl::StatusOr<BatchInput> BatchInput::Create(Made::Kind kind, DataType type, size_t source,
                                              const Value& target) {
  if (!Made::Kind_IsValid(kind)) return InvalidArgument("its kind is unknown");
  if (type != DataType::kInt32 && type != DataType::kFloat32)
    return InvalidArgument("expected TYPE_INT32 or TYPE_FP32, got ", type);
  const TensorType made{type, Dims(kind == Made::BATCH_ITEM_SHAPE ? 2 : 1, kOpen)};
  const bool has_any_rank = target.form.tensors == Form::Tensors::kAny;
  if (target.type.data_type != type ||
      (!has_any_rank && !Compatible(made.shape, target.type.shape)))
    return InvalidArgument("it is ", made, ", but the graph takes ", target.type);
  return BatchInput{kind, type, source};
}

absl::StatusOr<TensorType> BatchInput::TypeFor(std::span<const Dims> shapes) const {
  int64_t samples = 0, elements = 0, most = 0;
  for (const Dims& shape : shapes) {
    samples += shape[0];
    elements += ElementCount(shape);
    most = std::max(most, ElementCount(shape));
  }
  // Beyond this a float would round, and the graph would cut one request's data into another's.
  if (const int64_t limit = type == DataType::kFloat32 ? 1 << 24 : INT32_MAX;
      elements > limit && kind != Made::BATCH_MAX_ELEMENT_COUNT_AS_SHAPE) {
    return InvalidArgument("a batch_input of ", type, " counts up to ", limit, " elements, got ",
                           elements);
  }
  const int64_t requests = std::ssize(shapes), item_rank = std::ssize(shapes[0]) - 1;
  switch (kind) {
    case Made::BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO:
      return TensorType{type, {requests + 1}};
    case Made::BATCH_MAX_ELEMENT_COUNT_AS_SHAPE:
      return TensorType{type, {most}};
    case Made::BATCH_ITEM_SHAPE:
      return TensorType{type, {samples, item_rank}};
    case Made::BATCH_ITEM_SHAPE_FLATTEN:
      return TensorType{type, {samples * item_rank}};
    default:
      return TensorType{type, {requests}};
  }
}

void BatchInput::Write(std::span<const Dims> shapes, std::span<std::byte> data) const {
  std::ranges::fill(data, std::byte{0});
  const auto append = [&](int64_t number) {
    const auto integer = static_cast<int32_t>(number);
    const auto real = static_cast<float>(number);
    std::memcpy(data.data(), type == DataType::kInt32 ? static_cast<const void*>(&integer) : &real,
                sizeof(integer));
    data = data.subspan(sizeof(integer));
  };
  if (kind == Made::BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO) append(0);
  int64_t total = 0;
  for (const Dims& shape : shapes) {
    total += ElementCount(shape);
    if (kind == Made::BATCH_ITEM_SHAPE || kind == Made::BATCH_ITEM_SHAPE_FLATTEN) {
      for (int64_t sample = 0; sample < shape[0]; ++sample)
        std::ranges::for_each(std::span(shape).subspan(1), append);
    } else if (kind != Made::BATCH_MAX_ELEMENT_COUNT_AS_SHAPE) {
      append(kind == Made::BATCH_ELEMENT_COUNT ? ElementCount(shape) : total);
    }
  }
}

}  // namespace quern
