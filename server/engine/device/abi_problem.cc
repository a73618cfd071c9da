#include "server/engine/device/abi_problem.h"

namespace quern {
namespace {

static_assert(kMaxRank == QUERN_MAX_RANK);

QuernAttribute ToAbi(const std::string& name, const AttributeValue& value) {
  static constexpr QuernAttributeType kTypes[] = {QUERN_ATTRIBUTE_INTS, QUERN_ATTRIBUTE_FLOATS,
                                                  QUERN_ATTRIBUTE_TEXT};
  return std::visit(
      [&](const auto& list) {
        return QuernAttribute{sizeof(QuernAttribute), name.c_str(), kTypes[value.index()],
                              list.size(), list.data()};
      },
      value);
}

}  // namespace

AbiProblem::AbiProblem(const Problem& problem, Side side, int threads)
    : attributes_(problem.operations.size()) {
  for (const Problem::Operand& tensor : problem.tensors) {
    // The CPU reads requests where they lie.
    const int64_t alignment =
        side == Side::kHost ? ElementBytes(tensor.data_type) : tensor.alignment;
    tensors_.items.push_back({.struct_size = sizeof(QuernTensor),
                              .data_type = tensor.data_type.storage(),
                              .flags = tensor.constant ? uint32_t{QUERN_TENSOR_CONSTANT} : 0,
                              .rank = tensor.layout.shape().size(),
                              .shape = tensor.layout.shape().data(),
                              .strides = tensor.layout.strides().data(),
                              .scale = tensor.data_type.scale(),
                              .zero_point = tensor.data_type.zero_point(),
                              .alignment = static_cast<uint32_t>(alignment)});
  }
  for (size_t i = 0; i < problem.operations.size(); ++i) {
    const Problem::Operation& operation = problem.operations[i];
    for (const auto& [name, value] : operation.attributes) {
      attributes_[i].items.push_back(ToAbi(name, value));
    }
    operators_.items.push_back({.struct_size = sizeof(QuernOperator),
                                .name = operation.op->name.c_str(),
                                .version = operation.op->version,
                                .attribute_count = operation.attributes.size(),
                                .attributes = attributes_[i].Seal(),
                                .input_count = operation.inputs.size(),
                                .inputs = operation.inputs.data(),
                                .output_count = 1,
                                .outputs = &operation.output});
  }
  problem_ = {.struct_size = sizeof(QuernProblem),
              .operator_count = operators_.items.size(),
              .operators = operators_.Seal(),
              .tensor_count = tensors_.items.size(),
              .tensors = tensors_.Seal(),
              .input_count = problem.input_count,
              .output_count = 1,
              .worker_count = static_cast<uint32_t>(std::max(threads, 1))};
}

}  // namespace quern
