#include "graph/ops/shape_arithmetic.h"

#include <algorithm>
#include <cmath>

namespace quern::ops {
namespace {

using Wide = __int128;

template <typename T>
using Formula = T (*)(T, T);

Wide FloorDivide(Wide x, Wide y) {
  return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

constexpr std::pair<std::string_view, Formula<Wide>> kIntegerFormulas[] = {
    {"NEGATE", [](Wide x, Wide) { return -x; }},
    {"ABS", [](Wide x, Wide) { return x < 0 ? -x : x; }},
    {"ADD", [](Wide x, Wide y) { return x + y; }},
    {"SUB", [](Wide x, Wide y) { return x - y; }},
    {"MUL", [](Wide x, Wide y) { return x * y; }},
    {"MAX", [](Wide x, Wide y) { return std::max(x, y); }},
    {"MIN", [](Wide x, Wide y) { return std::min(x, y); }},
    {"TRUNC_DIV", [](Wide x, Wide y) { return y == 0 ? 0 : x / y; }},
    {"FLOOR_DIV", FloorDivide},
    {"MOD", [](Wide x, Wide y) { return y == 0 ? 0 : x % y; }},
    {"FLOOR_MOD", [](Wide x, Wide y) { return y == 0 ? 0 : x - FloorDivide(x, y) * y; }},
    {"NOT", [](Wide x, Wide) { return 1 - x; }},
    {"AND", [](Wide x, Wide y) { return x & y; }},
    {"OR", [](Wide x, Wide y) { return x | y; }},
    {"EQ", [](Wide x, Wide y) -> Wide { return x == y; }},
    {"LT", [](Wide x, Wide y) -> Wide { return x < y; }},
    {"LEQ", [](Wide x, Wide y) -> Wide { return x <= y; }},
};

constexpr std::pair<std::string_view, Formula<float>> kFloatFormulas[] = {
    {"FLOOR", [](float x, float) { return std::floor(x); }},
    {"CEIL", [](float x, float) { return std::ceil(x); }},
    {"ADD", [](float x, float y) { return x + y; }},
    {"SUB", [](float x, float y) { return x - y; }},
    {"MUL", [](float x, float y) { return x * y; }},
    {"TRUE_DIV", [](float x, float y) { return x / y; }},
};

// The results, of the formula that the node's mode names, over broadcast operands.
template <typename Result, typename T, typename Read>
std::optional<std::vector<Result>> Apply(
    NodeView node, std::span<const std::pair<std::string_view, Formula<T>>> formulas, Read read) {
  const auto found = std::ranges::find(formulas, node.attributes.Text("mode"),
                                       [](const auto& f) { return f.first; });
  if (found == formulas.end()) return {};
  const auto operand = [&](const Value& input, int64_t index) {
    return read(*input.constant,
                Layout::Dense(input.type.shape).BroadcastTo(node.output.shape).OffsetOf(index));
  };
  std::vector<Result> results(node.output.elements());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = static_cast<Result>(
        found->second(operand(*node.inputs.front(), i), operand(*node.inputs.back(), i)));
  }
  return results;
}

bool IsIndexType(DataType type) { return type == DataType::kInt64 || type == DataType::kInt32; }

int64_t ReadInteger(const Tensor& tensor, int64_t index) {
  if (tensor.type().data_type == DataType::kBool) return tensor.bytes()[index] != 0 ? 1 : 0;
  return tensor.type().data_type == DataType::kInt64 ? tensor.values<int64_t>()[index]
                                                     : tensor.values<int32_t>()[index];
}

int64_t Saturated(float value, DataType type) {
  const int bits = 8 * static_cast<int>(ElementBytes(type)) - 1;
  const auto largest = static_cast<int64_t>((uint64_t{1} << bits) - 1);
  if (std::abs(value) < std::ldexp(1.0F, bits)) return static_cast<int64_t>(value);
  return std::isnan(value) ? 0 : value > 0 ? largest : -largest - 1;
}

}  // namespace

std::optional<Tensor> EvaluateElemwise(NodeView node) {
  if (!node.InputsAreConstant()) return {};
  const DataType type = node.inputs[0]->type.data_type;
  if (IsIndexType(type) || type == DataType::kBool) {
    const auto results = Apply<int64_t, Wide>(node, kIntegerFormulas, ReadInteger);
    return results ? std::optional(*Tensor::FromInts(node.output, *results)) : std::nullopt;
  }
  if (type != DataType::kFloat32) return {};
  const auto results = Apply<float, float>(
      node, kFloatFormulas,
      [](const Tensor& tensor, int64_t index) { return tensor.values<float>()[index]; });
  return results ? std::optional(Tensor::FromFloats(node.output.shape, *results)) : std::nullopt;
}

std::optional<Tensor> EvaluateTypeCvt(NodeView node) {
  const std::optional<Tensor>& input = node.inputs[0]->constant;
  if (!input) return {};
  const DataType from = input->type().data_type, to = node.output.data_type;
  Dims integers;
  if (IsIndexType(from) || from == DataType::kBool) {
    for (int64_t i = 0; i < node.output.elements(); ++i) integers.push_back(ReadInteger(*input, i));
  } else if (from == DataType::kFloat32 && IsIndexType(to)) {
    for (float value : input->values<float>()) integers.push_back(Saturated(value, to));
  } else {
    return {};
  }
  if (to == DataType::kBool) {
    for (int64_t& value : integers) value = value != 0 ? 1 : 0;
  }
  if (IsIndexType(to) || to == DataType::kBool) return *Tensor::FromInts(node.output, integers);
  if (to != DataType::kFloat32) return {};
  return Tensor::FromFloats(node.output.shape,
                            std::vector<float>(integers.begin(), integers.end()));
}

}  // namespace quern::ops
