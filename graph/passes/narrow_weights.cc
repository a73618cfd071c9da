// Many float32 models were trained or published in 16 bits. A product with few rows takes as long
// as reading its weights does, so it runs twice as fast on their 16-bit form, with the same result.
#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// Smaller weights stay in the caches either way.
constexpr int64_t kMinNarrowedBytes = 256 << 10;

bool IsExactlyBfloat16(float value) { return (std::bit_cast<uint32_t>(value) & 0xFFFF) == 0; }

bool IsExactlyFloat16(float value) {
  // Every float16 is a multiple of its least subnormal number.
  const float steps = std::abs(value) * 0x1p24F;
  return (std::bit_cast<uint32_t>(value) & 0x1FFF) == 0 && std::abs(value) <= 65504 &&
         static_cast<float>(static_cast<int64_t>(steps)) == steps;
}

std::optional<DataType> NarrowTypeOf(const Tensor& weights) {
  const std::span<const float> values = weights.values<float>();
  if (std::ranges::all_of(values, IsExactlyBfloat16)) return DataType::kBfloat16;
  if (std::ranges::all_of(values, IsExactlyFloat16)) return DataType::kFloat16;
  return std::nullopt;
}

}  // namespace

absl::StatusOr<bool> NarrowWeights(Graph& graph, const PassContext& context) {
  // Many products may share one matrix.
  absl::flat_hash_map<ValueId, std::optional<DataType>> narrow_types;
  absl::flat_hash_map<ValueId, std::string> names;
  const auto rule = [&](const Matcher& matcher, const Node& node,
                        const AsOperand& operand) -> std::optional<Expression> {
    if (node.op->name != "MatMul") return {};
    const Node* transposition = matcher.Producer(node.inputs[1], "Transpose");
    const ValueId id = transposition != nullptr ? transposition->inputs[0] : node.inputs[1];
    const Value& weights = matcher.value(id);
    if (!weights.constant || weights.type.data_type != DataType::kFloat32 ||
        weights.type.bytes() < kMinNarrowedBytes) {
      return {};
    }
    const auto [entry, is_new] = narrow_types.try_emplace(id);
    if (is_new) entry->second = NarrowTypeOf(*weights.constant);
    const std::optional<DataType> type = entry->second;
    if (!type) return {};
    weights.constant->storage().PageOut();
    const TensorType square{DataType::kFloat32, {8, 8}};
    const Problem sample =
        SampleProblem(context, "MixedMatMul", {square, {*type, square.shape}, square});
    if (!context.has_kernel(sample) || !context.keeps_pin(node.name, sample)) return {};
    names[node.output()] = node.name;
    Expression narrow = operand(id).Emit("TypeCvt", {}, {{"to", type->ToString()}});
    if (transposition != nullptr)
      narrow = narrow.Transpose(transposition->op->permutation(transposition->attributes));
    return operand(node.inputs[0]).Emit("MixedMatMul", {narrow});
  };
  if (!RewriteAsFormulas(graph, context, rule)) return false;
  // A formula's first node gets the name, but profiles and pins need it on the product.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto name = names.find(node->output());
    if (name == names.end()) continue;
    const auto first = std::ranges::find(node, graph.nodes.rend(), name->second, &Node::name);
    if (first != graph.nodes.rend()) std::swap(first->name, node->name);
  }
  return true;
}

}  // namespace quern
