#include "plugins/cpu/elemwise/chain_program.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plugins/cpu/loops/loops.h"
#include "plugins/sdk/chain.h"
#include "plugins/sdk/conversion.h"

namespace quern::cpu {
namespace {

constexpr size_t kMaxChainLinks = 24;
constexpr int64_t kChainBlockElements = 512, kChainScratchBytes = 48 << 10;

}  // namespace

// Turns each operation into one or more links. After one that has no vector form, it goes on with
// links that have no function.
class ChainProgram::Compiler {
 public:
  explicit Compiler(const sdk::Problem& problem) : problem_(problem) {}

  std::optional<ChainProgram> Compile(std::span<const sdk::Operation> operations) && {
    program_.operands_ = {operations.back().outputs[0]};
    program_.links_.reserve(operations.size());
    for (const sdk::Operation& operation : operations) {
      if (!Translate(operation) || program_.links_.size() > kMaxChainLinks) return {};
      results_.emplace_back(operation.outputs[0], LastResult());
    }
    const bool is_whole = std::ranges::count(program_.links_, nullptr, &Link::function) == 0;
    if (!is_whole || program_.operands_.size() > kMaxOperands ||
        scratch_bytes_ > kChainScratchBytes)
      return {};
    program_.FuseQuantizations();
    return std::move(program_);
  }

 private:
  using Parameters = std::array<double, 2>;
  using Sources = std::vector<Source>;
  static constexpr Source kFirstParameter{Source::Kind::kParameter, 0},
      kSecondParameter{Source::Kind::kParameter, 1};

  // These are computed in float32, and rounded afterwards.
  static bool IsCoded(const sdk::Tensor& tensor) {
    return tensor.quantized() || tensor.data_type == QUERN_FLOAT16 ||
           tensor.data_type == QUERN_BFLOAT16;
  }

  Source LastResult() const {
    return {Source::Kind::kLink, static_cast<uint8_t>(program_.links_.size() - 1)};
  }

  Source Find(uint32_t tensor) {
    const auto result = std::ranges::find(results_, tensor, &std::pair<uint32_t, Source>::first);
    if (result != results_.end()) return result->second;
    std::vector<uint32_t>& operands = program_.operands_;
    const size_t index = std::ranges::find(operands, tensor) - operands.begin();
    if (index == operands.size()) operands.push_back(tensor);
    return {Source::Kind::kOperand, static_cast<uint8_t>(index)};
  }

  Source Emit(ElemwiseFunction function, const Sources& inputs, QuernDataType result,
              Parameters parameters = {}) {
    Link link{function,      {}, inputs.size(), parameters, {}, sdk::ElementBytes(result),
              scratch_bytes_};
    std::ranges::copy(inputs, link.inputs.begin());
    std::ranges::transform(
        parameters, link.typed_parameters.begin(), [&](double number) -> uint64_t {
          return result == QUERN_FLOAT64 ? std::bit_cast<uint64_t>(number)
                                         : std::bit_cast<uint32_t>(static_cast<float>(number));
        });
    scratch_bytes_ += kChainBlockElements * link.element_bytes;
    program_.links_.push_back(link);
    return LastResult();
  }

  // Gives the last link a role.
  Requantization& SetRole(Role role) {
    program_.links_.back().role = role;
    return program_.links_.back().requantization;
  }

  static Requantization::Code CodeOf(const sdk::Tensor& tensor) {
    return {tensor.data_type, tensor.scale, static_cast<float>(tensor.zero_point)};
  }

  Source Decode(Source stored, const sdk::Tensor& tensor) {
    if (!tensor.quantized())
      return Emit(FindCastLoop(tensor.data_type, QUERN_FLOAT32), {stored}, QUERN_FLOAT32);
    // A float holds neither every int32 nor its difference from a zero point.
    const bool is_exact = tensor.data_type != QUERN_INT32 || tensor.zero_point == 0;
    Emit(is_exact ? FindElemwiseFunction("DEQUANTIZE", tensor.data_type) : nullptr, {stored},
         QUERN_FLOAT32, {tensor.scale, static_cast<double>(tensor.zero_point)});
    SetRole(tensor.data_type == QUERN_INT32 ? Role::kFromInt32 : Role::kFromBytes).left =
        CodeOf(tensor);
    return LastResult();
  }

  void Encode(Source real, const sdk::Tensor& tensor) {
    if (!tensor.quantized()) {
      Emit(FindCastLoop(QUERN_FLOAT32, tensor.data_type), {real}, tensor.data_type);
      return;
    }
    const bool is_byte = sdk::ElementBytes(tensor.data_type) == 1;
    Emit(is_byte ? FindQuantization(Requantization::Formula::kPlain) : nullptr, {real},
         tensor.data_type);
    SetRole(Role::kQuantize).result = CodeOf(tensor);
  }

  void AddConversion(Source input, const sdk::Tensor& from, const sdk::Tensor& to) {
    if (!from.quantized() && !to.quantized()) {
      Emit(FindCastLoop(from.data_type, to.data_type), {input}, to.data_type);
      if (from.data_type == QUERN_INT32 && to.data_type == QUERN_FLOAT32) SetRole(Role::kFromInt32);
      return;
    }
    const Source real = from.data_type == QUERN_FLOAT32 ? input : Decode(input, from);
    if (to.data_type != QUERN_FLOAT32) Encode(real, to);
  }

  void SetRoleOfFormula(std::string_view mode, Parameters parameters) {
    if (mode == "ADD") SetRole(Role::kAdd);
    if (mode == "MUL") SetRole(Role::kMultiply);
    if (mode == "RELU") SetRole(Role::kClamp).clamp = {.low = 0};
    if (mode == "CLAMP" && parameters[0] <= parameters[1]) {
      SetRole(Role::kClamp).clamp = {static_cast<float>(parameters[0]),
                                     static_cast<float>(parameters[1])};
    }
  }

  void AddFormula(std::string_view mode, Parameters parameters, Sources inputs, QuernDataType type,
                  QuernDataType result) {
    const auto emit = [&](std::string_view own_mode, const Sources& own_inputs) {
      return Emit(FindElemwiseFunction(own_mode, type, result), own_inputs, result, parameters);
    };
    const double exponent = parameters[0];
    // Longer products would drift, and overflow on the way.
    if (mode == "POW_C" && type == QUERN_FLOAT32 && exponent == std::round(exponent) &&
        std::abs(exponent) <= 4) {
      emit("WHOLE_POWER", inputs);
    } else if (mode == "POW_C") {
      exponent == 2 ? emit("MUL", {inputs[0], inputs[0]})
                    : emit("POW", {inputs[0], kFirstParameter});
    } else if (mode == "CLAMP" && type != QUERN_FLOAT32) {
      emit("MIN", {emit("MAX", {inputs[0], kFirstParameter}), kSecondParameter});
    } else {
      emit(mode, inputs);
      if (type == QUERN_FLOAT32) SetRoleOfFormula(mode, parameters);
    }
  }

  bool Translate(const sdk::Operation& operation) {
    const bool converts = sdk::IsConversion(operation), selects = operation.Is("Select", {});
    const std::optional<sdk::Chain::Link> formula =
        converts || selects ? std::nullopt : sdk::Chain::Link::Parse(operation);
    if (!converts && !selects && !formula) return false;
    const sdk::Tensor &from = problem_.tensors[operation.inputs[0]],
                      &to = problem_.tensors[operation.outputs[0]];
    Sources inputs;
    inputs.reserve(operation.inputs.size());
    for (uint32_t input : operation.inputs) inputs.push_back(Find(input));
    if (converts) {
      AddConversion(inputs[0], from, to);
      program_.links_.back().requantization.ties_away = sdk::RoundsTiesAway(operation);
    } else if (selects) {
      Emit(FindArithmeticLoop("SELECT", to.data_type), inputs, to.data_type);
    } else if (!IsCoded(from)) {
      AddFormula(formula->mode, formula->parameters, inputs, from.data_type, to.data_type);
    } else {
      for (size_t i = 0; i < inputs.size(); ++i)
        inputs[i] = Decode(inputs[i], problem_.tensors[operation.inputs[i]]);
      AddFormula(formula->mode, formula->parameters, inputs, QUERN_FLOAT32,
                 IsCoded(to) ? QUERN_FLOAT32 : to.data_type);
      if (IsCoded(to)) Encode(LastResult(), to);
    }
    return true;
  }

  const sdk::Problem& problem_;
  ChainProgram program_;
  // For each tensor that an operation gives.
  std::vector<std::pair<uint32_t, Source>> results_;
  int64_t scratch_bytes_ = 0;
};

std::optional<ChainProgram> ChainProgram::Compile(const sdk::Problem& problem,
                                                  std::span<const sdk::Operation> operations) {
  return operations.empty() ? std::nullopt : Compiler(problem).Compile(operations);
}

void ChainProgram::Run(const Operands& operands, int64_t rows, int64_t count) const {
  alignas(64) std::byte scratch[kChainScratchBytes];
  const bool alone = links_.size() == 1;
  const int64_t width = alone ? count : std::min(count, kChainBlockElements);
  const int64_t height = alone ? rows : kChainBlockElements / width;
  const auto result_of = [&](const Link& link) {
    return Rows{scratch + link.scratch_offset, width * link.element_bytes, link.element_bytes};
  };
  ElemwiseBlock block{};
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < count; column += width) {
      block.rows = std::min(height, rows - row);
      block.count = std::min(width, count - column);
      for (const Link& link : links_) {
        for (size_t i = 0; i < link.input_count; ++i) {
          const auto [kind, index] = link.inputs[i];
          block.inputs[i] =
              kind == Source::Kind::kOperand ? operands[index].At(row, column)
              : kind == Source::Kind::kLink
                  ? result_of(links_[index])
                  : Rows::Of(const_cast<uint64_t*>(&link.typed_parameters[index]), 0, 0);
        }
        block.output = &link == &links_.back() ? operands[0].At(row, column) : result_of(link);
        block.parameters = link.parameters;
        block.requantization = &link.requantization;
        link.function(block);
      }
    }
  }
}

}  // namespace quern::cpu
