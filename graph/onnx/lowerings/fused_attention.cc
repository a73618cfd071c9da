// ONNX Runtime's Attention and MultiHeadAttention, which its optimizers make of encoders.
#include <algorithm>
#include <limits>

#include "graph/onnx/lowerings/attention.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// Which keys a padding mask lets through, with four axes.
Expression UnpaddedKeys(OnnxNode& node, Expression mask, Expression keys) {
  if (mask.rank() == 2 || mask.rank() == 3)
    return Less(0, mask).Unsqueeze(mask.rank() == 2 ? Dims{1, 2} : Dims{1});
  if (mask.rank() != 1)
    return node.Refuse(Unimplemented("expected a mask of 1 to 3 axes, got ", mask.type()));
  // A list has the end of each sample's keys. One of just twice that length also has their starts.
  const Expression bounds = mask.To(DataType::kInt64), batch = keys.Extent(0),
                   length = bounds.Extent(0), key = keys.Extent(2).Iota().Along(3, 4);
  const auto for_each_sample = [&](Expression list, Expression first) {
    return list.Slice(0, first, first + batch).Reshape({batch}).Along(0, 4);
  };
  const Expression starts =
      for_each_sample(Concatenate({bounds, bounds.Scalar(0).Broadcast(batch)}),
                      Equal(length, batch * 2).Select(batch, length));
  return Less(key, for_each_sample(bounds, node.List({0}))).Apply("AND", {AtMost(starts, key)});
}

// `past_length` is a list of one. It takes the attributes that both operators have.
Expression AttendWithPadding(OnnxNode& node, AttentionOperands operands, Expression past_length,
                             size_t mask_input, size_t bias_input) {
  if (const double scale = node.Float("scale", 0); scale != 0) operands.scale = scale;
  const DataType real = ScoreType(operands.queries);
  const Expression zero = node.Scalar(0, real),
                   padding = node.Scalar(node.Float("mask_filter_value", -10000), real);
  std::optional<Expression>& bias = operands.bias;
  if (node.HasInput(mask_input))
    bias = UnpaddedKeys(node, node.Input(mask_input), operands.keys).Select(zero, padding);
  if (node.Flag("unidirectional")) {
    const Expression count = operands.queries.Extent(2), query = count.Iota().Along(2, 4),
                     key = operands.keys.Extent(2).Iota().Along(3, 4);
    // The last query sees every key, even if there are more new keys than queries.
    const Expression visible =
        AtMost(key, query + past_length).Apply("OR", {Equal(query, count - 1)});
    bias = visible.Select(bias.value_or(zero), zero.Scalar(std::numeric_limits<float>::lowest()));
  }
  if (node.HasInput(bias_input)) {
    const Expression given = node.Input(bias_input).To(real);
    if (given.rank() != 4)
      return node.Refuse(
          InvalidArgument("expected an attention_bias of 4 axes, got ", given.type()));
    bias = bias ? *bias + given : given;
  }
  return Attend(operands).output;
}

ValueId MicrosoftAttention(OnnxNode& node) {
  RefuseInputs(node, 6, {"past_sequence_length"});
  const Expression product = MatrixProduct(node.Input(0), node.Input(1));
  return AttendToProjections(node, node.HasInput(2) ? product + node.Input(2) : product,
                             {.mask = 3, .past = 4, .attention_bias = 5});
}

ValueId MultiHeadAttention(OnnxNode& node) {
  enum InputIndex { kQuery, kKey, kValue, kBias, kMask, kAttentionBias, kPastKey, kPastValue };
  RefuseInputs(node, kPastValue + 1, {"past_sequence_length", "cache_indirection"});
  if (node.HasInput(kPastKey) != node.HasInput(kPastValue))
    return node.Fail(InvalidArgument("past_key and past_value must come together"));
  // An input of five axes is [batch, position, head, tensor, width], and stands for the later ones.
  std::vector<Expression> parts;
  while (parts.size() < 3) {
    const Expression x = node.Input(parts.size());
    const int64_t count = 3 - std::ssize(parts);
    if (x.rank() != 5) {
      parts.push_back(x);
      continue;
    }
    const Expression packed = x.Reshape({x.ShapeWith(3, node.List({count}))});
    for (int64_t i = 0; i < count; ++i)
      parts.push_back(
          packed.Part(3, i, i + 1).Reshape({x.Extents({0, 1}), x.Extent(2) * x.Extent(4)}));
  }
  const Expression query = parts[kQuery];
  if (query.rank() != 3)
    return node.Fail(InvalidArgument("expected a query of 3 or 5 axes, got ", query.type()));
  const int64_t heads = node.Int("num_heads", 0);
  for (size_t i = 0; i < parts.size(); ++i) {
    Expression& x = parts[i];
    // Keys and values of four axes come from a cache, and so have had their bias.
    if (node.HasInput(kBias) && x.rank() == 3) {
      const Expression first = query.Extent(2) * i;
      x = x + node.Input(kBias).Slice(0, first, first + x.Extent(2)).Reshape({x.Extent(2)});
    }
    x = SplitHeads(node, x, "num_heads", heads);
  }
  Expression past_length = node.List({0});
  if (node.HasInput(kPastKey)) {
    past_length = node.Input(kPastKey).Extent(2);
    parts[kKey] = Concatenate({node.Input(kPastKey), parts[kKey]}, 2);
    parts[kValue] = Concatenate({node.Input(kPastValue), parts[kValue]}, 2);
  }
  node.AddOutput(parts[kKey]);
  node.AddOutput(parts[kValue]);
  return JoinHeads(AttendWithPadding(node, {parts[kQuery], parts[kKey], parts[kValue]}, past_length,
                                     kMask, kAttentionBias),
                   query);
}

}  // namespace

Expression AttendToProjections(OnnxNode& node, Expression projections,
                               const ProjectedAttentionInputs& inputs) {
  RefuseFlags(node, {"do_rotary", "past_present_share_buffer"});
  // It matters only with do_rotary.
  node.Ignore("rotary_embedding_dim");
  if (projections.rank() != 3)
    return node.Refuse(InvalidArgument("expected an input of 3 axes, got ", projections.type()));
  const Dims sizes = node.Ints("qkv_hidden_sizes");
  if (!sizes.empty() && (sizes.size() != 3 || std::ranges::min(sizes) <= 0)) {
    return node.Refuse(
        InvalidArgument("expected three positive qkv_hidden_sizes, got ", ToString(sizes)));
  }
  std::vector<Expression> bounds = {node.List({0})};
  for (size_t i = 0; i < 3; ++i)
    bounds.push_back(bounds[i] +
                     (sizes.empty() ? projections.Extent(2) / 3 : node.List({sizes[i]})));
  // Slices would clamp sizes that do not add up, and Reshape refuses them.
  const Expression whole = projections.Reshape({projections.ShapeWith(2, bounds[3])});
  const int64_t heads = node.Int("num_heads", 0);
  const auto part = [&](size_t i) {
    return SplitHeads(node, whole.Slice(2, bounds[i], bounds[i + 1]), "num_heads", heads);
  };
  AttentionOperands operands{part(0), part(1), part(2)};
  Expression past_length = node.List({0});
  if (node.HasInput(inputs.past)) {
    const Expression past = node.Input(inputs.past);
    past_length = past.Extent(3);
    operands.keys = Concatenate({past.Part(0, 0, 1).Squeeze({0}), operands.keys}, 2);
    operands.values = Concatenate({past.Part(0, 1, 2).Squeeze({0}), operands.values}, 2);
  }
  if (node.output_count() > 1)
    node.AddOutput(Concatenate({operands.keys.Unsqueeze({0}), operands.values.Unsqueeze({0})}));
  return JoinHeads(
      AttendWithPadding(node, operands, past_length, inputs.mask, inputs.attention_bias),
      projections);
}

void AddFusedAttention(LoweringTable& table) {
  table["com.microsoft.Attention"] = MicrosoftAttention;
  table["com.microsoft.MultiHeadAttention"] = MultiHeadAttention;
}

}  // namespace quern::onnx_import
