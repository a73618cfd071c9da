#include "server/engine/device/abi_problem.h"

namespace quern {

static_assert(kMaxRank == QUERN_MAX_RANK);

AbiList<QuernAttribute> ToAbi(const Attributes& attributes, const Operator* op) {
  static constexpr QuernAttributeType kTypes[] = {QUERN_ATTRIBUTE_INTS, QUERN_ATTRIBUTE_FLOATS,
                                                  QUERN_ATTRIBUTE_TEXT};
  AbiList<QuernAttribute> list;
  list.items.reserve(attributes.size());
  for (const auto& [name, value] : attributes) {
    if (op != nullptr && !op->Shows(name, value)) continue;
    QuernAttribute& attribute = list.items.emplace_back(
        QuernAttribute{sizeof(QuernAttribute), name.c_str(), kTypes[value.index()]});
    std::visit(
        [&](const auto& values) {
          attribute.count = values.size();
          attribute.values = values.data();
        },
        value);
  }
  return list;
}

QuernTensor ToAbi(DataType type, const Dims& shape, bool constant) {
  return {.struct_size = sizeof(QuernTensor),
          .data_type = type == DataType::kString ? DataType::kInt64 : type.storage(),
          .flags = constant ? uint32_t{QUERN_TENSOR_CONSTANT} : 0,
          .rank = shape.size(),
          .shape = shape.data(),
          .scale = type.scale(),
          .zero_point = type.zero_point()};
}

AbiProblem::AbiProblem(const Problem& problem, Side side, int threads)
    : attributes_(problem.operations.size()) {
  tensors_.items.reserve(problem.tensors.size());
  operators_.items.reserve(problem.operations.size());
  for (const Problem::Operand& operand : problem.tensors) {
    QuernTensor& tensor = tensors_.items.emplace_back(
        ToAbi(operand.data_type, operand.layout.shape(), operand.constant));
    tensor.strides = operand.layout.strides().data();
    // The CPU reads requests where they lie.
    tensor.alignment = side == Side::kHost ? ElementBytes(operand.data_type) : operand.alignment;
  }
  for (size_t i = 0; i < problem.operations.size(); ++i) {
    const Problem::Operation& operation = problem.operations[i];
    attributes_[i] = ToAbi(operation.attributes, operation.op);
    operators_.items.push_back({.struct_size = sizeof(QuernOperator),
                                .name = operation.op->name.c_str(),
                                .version = operation.op->version,
                                .attribute_count = attributes_[i].items.size(),
                                .attributes = attributes_[i].Seal(),
                                .input_count = operation.inputs.size(),
                                .inputs = operation.inputs.data(),
                                .output_count = operation.outputs.size(),
                                .outputs = operation.outputs.data()});
  }
  problem_ = {.struct_size = sizeof(QuernProblem),
              .operator_count = operators_.items.size(),
              .operators = operators_.Seal(),
              .tensor_count = tensors_.items.size(),
              .tensors = tensors_.Seal(),
              .input_count = problem.input_count,
              .output_count = problem.output_count(),
              .worker_count = static_cast<uint32_t>(std::max(threads, 1))};
}

}  // namespace quern
