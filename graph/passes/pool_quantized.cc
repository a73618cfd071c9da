// Dequantizing keeps the order of numbers, so the largest of a window can be found as it is stored.
#include "graph/passes/rewriting.h"

namespace quern {

absl::StatusOr<bool> PoolQuantized(Graph& graph, const PassContext& context) {
  const auto rule = [&](const Matcher& matcher, const Node& node,
                        const AsOperand& operand) -> std::optional<Expression> {
    if (node.op->name != "TypeCvt") return {};
    const Node* pooling = matcher.Producer(node.inputs[0], "Pooling");
    if (pooling == nullptr || pooling->attributes.Text("mode") != "MAX" ||
        matcher.value(pooling->output()).type.data_type != DataType::kFloat32) {
      return {};
    }
    const Node* dequantization = matcher.Producer(pooling->inputs[0], "TypeCvt");
    if (dequantization == nullptr) return {};
    const TensorType& stored = matcher.value(dequantization->inputs[0]).type;
    // With such a scale no real value overflows or loses bits, so each is quantized as it was.
    const double scale = stored.data_type.quantized() ? stored.data_type.scale() : 1;
    const bool is_ordinary = scale > 1e-30 && scale < 1e30 && stored.data_type != DataType::kBool;
    const TensorType pixel{stored.data_type, {1, 1, 1, 1}};
    const Dims ones(2, 1);
    if (!is_ordinary || ElementBytes(stored.data_type) != 1 || stored.rank() > 4 ||
        !context.has_kernel(SampleProblem(context, "Pooling", {pixel, pixel},
                                          {{"mode", "MAX"},
                                           {"window", ones},
                                           {"strides", ones},
                                           {"dilations", ones},
                                           {"pads", Dims(4, 0)}}))) {
      return {};
    }
    // The rewriting drops a formula whose type is not that of the node.
    return operand(dequantization->inputs[0]).Emit("Pooling", {}, pooling->attributes);
  };
  return RewriteAsFormulas(graph, context, rule);
}

}  // namespace quern
