#include "plugins/cpu/elemwise/chain_program.h"

#include <algorithm>
#include <cmath>

#include "plugins/sdk/chain.h"

namespace quern::cpu {
namespace {

constexpr size_t kMaxLinks = 16;
constexpr int64_t kBlockElements = 512;

std::optional<sdk::Chain::Link> ParseConversion(const sdk::Tensor& from, const sdk::Tensor& to) {
  const sdk::Tensor& integers = from.is_float() ? to : from;
  // A float holds neither every int32 nor its difference from a zero point.
  if (integers.data_type == QUERN_INT32 && integers.zero_point != 0) return {};
  if (from.is_float() && !to.quantized()) return {};
  return sdk::Chain::Link{
      from.is_float() ? "QUANTIZE" : "DEQUANTIZE",
      {integers.quantized() ? integers.scale : 1, static_cast<double>(integers.zero_point)}};
}

}  // namespace

std::optional<ChainProgram::Link> ChainProgram::Translate(const sdk::Problem& problem,
                                                          const sdk::Operation& operation) {
  if (operation.inputs.empty()) return {};
  const sdk::Tensor &from = problem.tensors[operation.inputs[0]],
                    &to = problem.tensors[operation.outputs[0]];
  // The tensors' types already reflect a conversion's attributes.
  std::optional<sdk::Chain::Link> link = operation.Is("TypeCvt", {"scale", "to", "zero_point"})
                                             ? ParseConversion(from, to)
                                             : sdk::Chain::Link::Parse(operation);
  if (!link) return {};
  const auto [first, second] = link->parameters;
  // Longer products would drift, and overflow on the way.
  if (link->mode == "POW_C" && first == std::round(first) && std::abs(first) <= 4)
    link->mode = "WHOLE_POWER";
  const ElemwiseFunction function = FindElemwiseFunction(link->mode, from.data_type, to.data_type);
  if (function == nullptr) return {};
  return Link{function,
              {static_cast<float>(first), static_cast<float>(second)},
              {},
              sdk::ElementBytes(to.data_type)};
}

std::optional<ChainProgram> ChainProgram::Compile(const sdk::Problem& problem,
                                                  std::span<const sdk::Operation> operations) {
  if (operations.empty() || operations.size() > kMaxLinks) return {};
  ChainProgram program;
  std::vector<uint32_t>& operands = program.operands_ = {operations.back().outputs[0]};
  for (const sdk::Operation& operation : operations) {
    std::optional<Link> link = Translate(problem, operation);
    if (!link) return {};
    for (uint32_t input : operation.inputs) {
      const size_t producer =
          std::ranges::find(operations, input,
                            [](const sdk::Operation& other) { return other.outputs[0]; }) -
          operations.begin();
      const size_t operand = std::ranges::find(operands, input) - operands.begin();
      const bool internal = producer < operations.size();
      if (!internal && operand == operands.size()) operands.push_back(input);
      link->inputs.push_back(internal ? kMaxOperands + producer : operand);
    }
    program.links_.push_back(*std::move(link));
  }
  if (operands.size() > kMaxOperands) return {};
  return program;
}

void ChainProgram::Run(const Operands& operands, int64_t rows, int64_t count) const {
  alignas(64) std::byte between[kMaxLinks][kBlockElements * sizeof(float)];
  const bool alone = links_.size() == 1;
  const int64_t width = alone ? count : std::min(count, kBlockElements);
  const int64_t height = alone ? rows : kBlockElements / width;
  Rows slots[kMaxOperands + kMaxLinks];
  ElemwiseBlock block{};
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < count; column += width) {
      block.rows = std::min(height, rows - row);
      block.count = std::min(width, count - column);
      for (size_t i = 0; i < operands_.size(); ++i) slots[i] = operands[i].At(row, column);
      for (size_t n = 0; n < links_.size(); ++n) {
        const Link& link = links_[n];
        const int64_t bytes = link.output_element_bytes;
        slots[kMaxOperands + n] = {between[n], width * bytes, bytes};
        for (size_t i = 0; i < link.inputs.size(); ++i) block.inputs[i] = slots[link.inputs[i]];
        block.output = slots[n + 1 < links_.size() ? kMaxOperands + n : 0];
        block.parameters = link.parameters;
        link.function(block);
      }
    }
  }
}

}  // namespace quern::cpu
