#include "plugins/sdk/problem.h"

#include <algorithm>
#include <span>

namespace quern::sdk {
namespace {

template <typename List>
List Values(const QuernAttribute& attribute) {
  const auto* first = static_cast<const List::value_type*>(attribute.values);
  return List(first, first + attribute.count);
}

Operation ReadOperation(const QuernOperator& op) {
  Operation operation{.name = op.name,
                      .version = op.version,
                      .inputs = {op.inputs, op.inputs + op.input_count},
                      .outputs = {op.outputs, op.outputs + op.output_count}};
  for (const QuernAttribute* attribute : std::span(op.attributes, op.attribute_count)) {
    auto& value = operation.attributes[attribute->name];
    if (attribute->type == QUERN_ATTRIBUTE_INTS) value = Values<Dims>(*attribute);
    if (attribute->type == QUERN_ATTRIBUTE_FLOATS) value = Values<std::vector<double>>(*attribute);
    if (attribute->type == QUERN_ATTRIBUTE_TEXT) value = Values<std::string>(*attribute);
  }
  return operation;
}

}  // namespace

int64_t ElementBytes(QuernDataType type) {
  switch (type) {
    case QUERN_BOOL:
    case QUERN_INT8:
    case QUERN_UINT8:
      return 1;
    case QUERN_INT16:
    case QUERN_UINT16:
    case QUERN_FLOAT16:
    case QUERN_BFLOAT16:
      return 2;
    case QUERN_INT32:
    case QUERN_UINT32:
    case QUERN_FLOAT32:
      return 4;
    default:
      return 8;
  }
}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

bool Tensor::IsRowMajor() const {
  for (int64_t axis = rank() - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

Tensor Tensor::BroadcastTo(const Dims& target) const {
  Tensor result{data_type, constant,   target,   Dims(target.size() - shape.size(), 0),
                scale,     zero_point, alignment};
  result.strides.insert(result.strides.end(), strides.begin(), strides.end());
  return result;
}

bool Operation::Is(std::string_view op, Names required, Names optional) const {
  const auto has = [&](std::string_view key) { return attributes.contains(key); };
  return name == op && version == 1 && std::ranges::all_of(required, has) &&
         std::ssize(attributes) == std::ssize(required) + std::ranges::count_if(optional, has);
}

Problem::Problem(const QuernProblem& problem)
    : input_count(problem.input_count), workers(problem.worker_count) {
  for (const QuernOperator* op : std::span(problem.operators, problem.operator_count)) {
    operations.push_back(ReadOperation(*op));
  }
  for (const QuernTensor* tensor : std::span(problem.tensors, problem.tensor_count)) {
    tensors.push_back({tensor->data_type, (tensor->flags & QUERN_TENSOR_CONSTANT) != 0,
                       Dims(tensor->shape, tensor->shape + tensor->rank),
                       Dims(tensor->strides, tensor->strides + tensor->rank), tensor->scale,
                       tensor->zero_point, tensor->alignment});
  }
}

const Operation* Problem::Single(std::string_view op, Operation::Names required,
                                 Operation::Names optional) const {
  return operations.size() == 1 && operations[0].Is(op, required, optional) ? operations.data()
                                                                            : nullptr;
}

bool Problem::IsAll(QuernDataType type) const {
  return std::ranges::all_of(tensors, [&](const Tensor& t) { return t.data_type == type; });
}

}  // namespace quern::sdk
