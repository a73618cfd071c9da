// Attention that a model's own graphs modify, and attention that keeps a state in place of a cache.
#include "graph/onnx/lowerings/attention_variants.h"

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

Expression InverseRootOf(Expression depth, DataType type) {
  return 1 / Max(depth, 1).AsScalar().To(type).Apply("SQRT");
}

ValueId LinearAttention(OnnxNode& node) {
  enum InputIndex { kQueries, kKeys, kValues, kState, kDecays, kRates };
  node.Ignore("chunk_size");  // It is a hint for speed.
  const std::string rule =
      node.Choice("update_rule", "gated_delta", {"LINEAR", "GATED", "DELTA", "GATED_DELTA"});
  if (rule.starts_with("GATED") != node.HasInput(kDecays) ||
      rule.ends_with("DELTA") != node.HasInput(kRates)) {
    return node.Fail(
        InvalidArgument("only a gated update_rule takes a decay, only a delta rule "
                        "takes a beta, and both need theirs"));
  }
  const int64_t query_heads = node.Int("q_num_heads", 0), key_heads = node.Int("kv_num_heads", 0);
  if (key_heads < 1 || query_heads < 1 || query_heads % key_heads != 0) {
    return node.Fail(InvalidArgument("expected q_num_heads to be a multiple of kv_num_heads, got ",
                                     query_heads, " and ", key_heads));
  }
  const Expression given = node.Input(kQueries), tokens = given.Extents({0, 1}),
                   heads = node.List({key_heads});
  const auto split = [&](size_t input, const Dims& extents, int64_t count) {
    const Expression x = node.Input(input).To(DataType::kFloat32);
    return x.Reshape({x.Extents({0, 1}), node.List(extents), x.Extent(2) / node.List({count})});
  };
  const Expression queries = split(kQueries, {key_heads, query_heads / key_heads}, query_heads),
                   keys = split(kKeys, {key_heads}, key_heads),
                   values = split(kValues, {key_heads}, key_heads);
  const Expression state = node.HasInput(kState)
                               ? node.Input(kState).To(DataType::kFloat32)
                               : keys.Scalar(0).Broadcast(Concatenate(
                                     {given.Extent(0), heads, keys.Extent(3), values.Extent(3)}));
  const Expression factors =
      node.HasInput(kDecays) ? split(kDecays, {key_heads}, key_heads).Apply("EXP") : keys.Scalar(1);
  std::vector<ValueId> inputs = {queries, keys, values, state, factors.Broadcast(keys.Shape())};
  if (node.HasInput(kRates)) {
    inputs.push_back(
        node.Input(kRates).To(DataType::kFloat32).Broadcast(Concatenate({tokens, heads})));
  }
  const std::vector<ValueId> outputs = node.EmitAll("LinearAttention", inputs, {});
  const DataType state_type = node.Input(node.HasInput(kState) ? kState : kQueries).data_type();
  node.AddOutput(node.Wrap(outputs.back()).To(state_type));
  const double scale = node.Float("scale", 0);
  const Expression mixed =
      node.Wrap(outputs[0]).Reshape({tokens, node.List({query_heads}) * values.Extent(3)});
  return (mixed *
          (scale == 0 ? InverseRootOf(keys.Extent(3), DataType::kFloat32) : keys.Scalar(scale)))
      .To(given.data_type());
}

}  // namespace

ValueId LowerFlexAttention(OnnxNode& node, GraphApplier apply) {
  const Expression queries = Widened(node.Input(0)), keys = node.Input(1), values = node.Input(2);
  if (queries.rank() != 4 || keys.rank() != 4 || values.rank() != 4) {
    return node.Fail(InvalidArgument("expected inputs of 4 axes, got ", node.Input(0).type(), ", ",
                                     keys.type(), " and ", values.type()));
  }
  const DataType real = queries.data_type(),
                 precision = node.TypeAttribute("softmax_precision", real);
  // The query heads of a group meet their one head of keys by broadcasting.
  const bool has_groups = Equal(queries.Extent(1), keys.Extent(1)).KnownValue() != 1;
  const auto grouped = [&](Expression x) {
    if (!has_groups) return x;
    return x.Reshape(
        {x.Extent(0), keys.Extent(1), x.Extent(1) / keys.Extent(1), x.Extents({2, 3})});
  };
  const auto ungrouped = [&](Expression x) {
    return has_groups ? x.Reshape({x.Extent(0), queries.Extent(1), x.Extents({3, 4})}) : x;
  };
  const auto modified = [&](std::string_view attribute, Expression x) {
    const Expression shown = ungrouped(x);
    if (!node.status().ok()) return x;
    const absl::StatusOr<std::vector<ValueId>> results = apply(attribute, shown);
    if (!results.ok()) return node.Refuse(results.status());
    if (results->size() != 1)
      return node.Refuse(InvalidArgument("expected '", attribute, "' to have one output"));
    if (results->front() == shown) return x;
    return grouped(node.Wrap(results->front()).Reshape({shown.Shape()}));
  };
  const Expression scale = node.HasAttribute("scale") ? queries.Scalar(node.Float("scale", 1))
                                                      : InverseRootOf(queries.Extent(3), real);
  const Expression scores =
      MatrixProduct(grouped(queries) * scale, grouped(keys.To(real).Transpose({0, 1, 3, 2})));
  const Expression weights =
      modified("prob_mod", modified("score_mod", scores.To(precision)).Emit("Softmax"));
  return ungrouped(MatrixProduct(weights, grouped(values.To(precision)))).To(values.data_type());
}

void AddLinearAttention(LoweringTable& table) { table["LinearAttention"] = LinearAttention; }

}  // namespace quern::onnx_import
