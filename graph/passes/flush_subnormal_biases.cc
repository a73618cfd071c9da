// The dead channels of a trained network often have subnormal biases. An activation then works on
// subnormal numbers, which made two layers of PP-OCR's detector five times as slow on an Ice Lake
// Xeon.
#include <algorithm>
#include <cmath>
#include <map>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// A longer list is no bias, and copies of it could take much memory.
constexpr int64_t kMaxBiasElements = 8192;

// The sum, for a product whose first operand is an activation of a sum that nothing else reads.
// None of these activations makes a small number larger, and the product may count a subnormal as
// zero.
const Node* SumBeforeProduct(const Matcher& matcher, const Node& product) {
  if (product.op->name != "Convolution" && product.op->name != "MatMul") return nullptr;
  for (const char* mode : {"GELU", "H_SWISH", "RELU", "SILU"}) {
    const Node* activation = matcher.Elemwise(product.inputs[0], mode);
    if (activation != nullptr && matcher.IsReadOnce(activation->output()) &&
        matcher.IsReadOnce(activation->inputs[0])) {
      return matcher.Elemwise(activation->inputs[0], "ADD");
    }
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<bool> FlushSubnormalBiases(Graph& graph, const PassContext& /*context*/) {
  const Matcher matcher(graph);
  const auto is_subnormal = [](float term) { return std::fpclassify(term) == FP_SUBNORMAL; };
  std::map<ValueId, ValueId> flushed;
  for (const Node& product : graph.nodes) {
    const Node* sum = SumBeforeProduct(matcher, product);
    if (sum == nullptr) continue;
    for (ValueId& term : graph.nodes[sum - graph.nodes.data()].inputs) {
      const Value bias = graph.values[term];
      if (!bias.constant || bias.type.data_type != DataType::kFloat32 ||
          bias.type.elements() > kMaxBiasElements ||
          std::ranges::none_of(bias.constant->values<float>(), is_subnormal)) {
        continue;
      }
      const auto [entry, added] = flushed.try_emplace(term);
      if (added) {
        std::vector<float> terms(bias.type.elements());
        std::ranges::replace_copy_if(bias.constant->values<float>(), terms.begin(), is_subnormal,
                                     0.0F);
        entry->second = graph.AddConstant(bias.name, Tensor::FromFloats(bias.type.shape, terms));
      }
      term = entry->second;
    }
  }
  return !flushed.empty();
}

}  // namespace quern
