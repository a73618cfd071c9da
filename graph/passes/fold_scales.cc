#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// Quantizers write float(sums) * (left scale * right scales). The operator refuses scales of any
// other shape than its own, and the node then stays as it is.
std::optional<Replacement> ScaledIntegerProduct(const Matcher& matcher, const Node& node) {
  if (matcher.Elemwise(node.output(), "MUL") == nullptr) return {};
  for (size_t i : {0, 1}) {
    const Node *conversion = matcher.Producer(node.inputs[i], "TypeCvt"),
               *factors = matcher.Elemwise(node.inputs[1 - i], "MUL");
    if (conversion == nullptr || factors == nullptr) continue;
    const Node* product = matcher.Producer(conversion->inputs[0], "IntegerMatMul");
    if (product == nullptr || product->inputs.size() != 4 ||
        !matcher.IsReadOnce(product->output()) || !matcher.IsReadOnce(conversion->output())) {
      continue;
    }
    const size_t scalar = matcher.value(factors->inputs[0]).type.rank() == 0 ? 0 : 1;
    // An open extent might turn out to be 1, and be broadcast.
    const Dims &list = matcher.value(factors->inputs[1 - scalar]).type.shape,
               columns = {matcher.value(product->output()).type.shape.back()};
    if (!list.empty() && (list != columns || !IsStatic(list))) continue;
    std::vector<ValueId> inputs = product->inputs;
    inputs.insert(inputs.end(), {factors->inputs[scalar], factors->inputs[1 - scalar]});
    return Replacement{"IntegerMatMul", std::move(inputs)};
  }
  return {};
}

}  // namespace

absl::StatusOr<bool> FoldScales(Graph& graph, const PassContext& context) {
  return Rewrite(graph, context, {{ScaledIntegerProduct}});
}

}  // namespace quern
