// Attention, and the operators that prepare its inputs in a decoder.
#include <algorithm>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// From [batch, position, heads * width] to [batch, head, position, width].
Expression SplitHeads(OnnxNode& node, Expression x, std::string_view attribute, int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads <= 0) {
    return node.Refuse(InvalidArgument("expected 4 axes, or 3 and a positive '", attribute,
                                       "', got ", x.type(), " and ", heads));
  }
  const Expression count = node.List({heads});
  return x.Reshape({x.Extents({0, 1}), count, x.Extent(2) / count}).Transpose({0, 2, 1, 3});
}

// The reverse of SplitHeads, if that changed the original.
Expression JoinHeads(Expression x, Expression original) {
  if (original.rank() == 4) return x;
  return x.Transpose({0, 2, 1, 3}).Reshape({x.Extents({0, 2}), x.Extent(1) * x.Extent(3)});
}

class AttentionLowering {
 public:
  explicit AttentionLowering(OnnxNode& node)
      : node_(node),
        queries_(SplitHeads(node, node.Input(kQueries), "q_num_heads", node.Int("q_num_heads", 0))),
        key_heads_(node.Int("kv_num_heads", 0)),
        keys_(WithPast(kKeys, kPastKeys)),
        values_(WithPast(kValues, kPastValues)) {}

  ValueId Lower() {
    if (node_.HasInput(kPastKeys) != node_.HasInput(kPastValues))
      return node_.Fail(InvalidArgument("past_key and past_value must come together"));
    if (node_.HasInput(kPastKeys) && node_.HasInput(kKeyCounts))
      return node_.Fail(InvalidArgument("nonpad_kv_seqlen cannot be combined with past_key"));
    const int64_t shown = node_.Int("qk_matmul_output_mode", 0);
    if (shown < 0 || shown > 3)
      return node_.Fail(InvalidArgument("expected a qk_matmul_output_mode to 3, got ", shown));

    // These are the steps that RecognizeBlocks turns into one kernel.
    const Expression queries = Grouped(Widened(queries_));
    const DataType real = queries.data_type();
    const Expression products =
        MatrixProduct(queries * Scale(real), Grouped(keys_.To(real).Transpose({0, 1, 3, 2})));
    const double cap = node_.Float("softcap", 0);
    const Expression capped = cap > 0 ? (products / cap).Apply("TANH") * cap : products;
    const std::optional<Expression> bias = Bias(real);
    const Expression scores = bias ? capped + *bias : capped;
    const bool in_double = node_.TypeAttribute("softmax_precision", real) == DataType::kFloat64;
    const Expression weights =
        scores.To(in_double ? DataType::kFloat64 : real).Emit("Softmax").To(real);

    // The bias tells which rows are wholly masked, so that a NaN in another row is not lost.
    const auto finished = [&](Expression rows) {
      if (!bias || !may_mask_whole_rows_) return rows;
      return Equal(bias->Reduce("MAX", {-1}), -kInfinity).Select(rows.Scalar(0), rows);
    };
    node_.AddOutput(keys_);
    node_.AddOutput(values_);
    if (node_.output_count() > 3) {
      const Expression steps[] = {products, capped, scores, finished(weights)};
      node_.AddOutput(Ungrouped(steps[shown]));
    }
    const Expression mixed = MatrixProduct(weights, Grouped(values_.To(real)));
    return JoinHeads(Ungrouped(finished(mixed)), node_.Input(kQueries));
  }

 private:
  enum InputIndex { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

  Expression WithPast(size_t input, size_t past) const {
    const Expression x = SplitHeads(node_, node_.Input(input), "kv_num_heads", key_heads_);
    return node_.HasInput(past) ? Concatenate({node_.Input(past), x}, 2) : x;
  }

  Expression Scale(DataType real) const {
    if (node_.HasAttribute("scale")) return node_.Scalar(node_.Float("scale", 1), real);
    return 1 / Max(queries_.Extent(3), 1).AsScalar().To(real).Apply("SQRT");
  }

  bool HasGroups() const { return Equal(queries_.Extent(1), keys_.Extent(1)).KnownValue() != 1; }

  // Splits the axis of heads in two, so that the query heads of a group meet their one head of keys
  // by broadcasting, and the cache is not copied for each.
  Expression Grouped(Expression x) const {
    if (!HasGroups()) return x;
    const Expression groups = Min(x.Extent(1), keys_.Extent(1));
    return x.Reshape({x.Extent(0), groups, x.Extent(1) / groups, x.Extents({2, 3})});
  }

  // In the type of the queries.
  Expression Ungrouped(Expression x) const {
    if (HasGroups()) x = x.Reshape({x.Extent(0), queries_.Extent(1), x.Extents({3, 4})});
    return x.To(queries_.data_type());
  }

  // The mask as a term of the scores, with four axes. The keys beyond a short one are masked.
  Expression GivenBias(DataType real) const {
    const Expression mask = node_.Input(kMask), never = node_.Scalar(-kInfinity, real);
    if (mask.rank() > 4)
      return node_.Refuse(InvalidArgument("expected a mask of at most 4 axes, got ", mask.type()));
    const Expression term =
        mask.data_type() == DataType::kBool ? mask.Select(never.Scalar(0), never) : mask.To(real);
    const Expression bias = term.Unsqueeze(Range(0, 4 - mask.rank()));
    if (mask.rank() == 0) return bias;
    const Expression missing = Max(keys_.Extent(2) - bias.Extent(3), 0);
    Expression fits = Equal(missing, 0);
    // Opset 23 broadcasts a single column, and later ones pad it like any other short mask.
    if (node_.opset() < 24) fits = fits.Apply("OR", {Equal(bias.Extent(3), 1)});
    if (fits.KnownValue() == 1) return bias;
    const Expression added = fits.Select(missing.Scalar(0), missing);
    return Concatenate({bias, never.Broadcast(bias.ShapeWith(3, added))}, 3);
  }

  // Which keys each query may see by their positions, or nothing if it may see all.
  std::optional<Expression> Visible() {
    std::optional<Expression> visible;
    const auto require = [&](Expression condition) {
      visible = visible ? visible->Apply("AND", {condition}) : condition;
    };
    const Expression key = keys_.Extent(2).Iota().Along(3, 4);
    // The queries come after the past keys, or are the last of a cache's valid ones.
    Expression query = queries_.Extent(2).Iota().Along(2, 4);
    if (node_.HasInput(kPastKeys)) query = query + node_.Input(kPastKeys).Extent(2);
    if (node_.HasInput(kKeyCounts)) {
      const Expression counts = node_.Input(kKeyCounts).Reshape({queries_.Extent(0)}).Along(0, 4);
      query = query + (counts - queries_.Extent(2));
      require(Less(key, counts));
    }
    if (node_.Flag("is_causal")) require(AtMost(key, query));
    const int64_t left = node_.Int("left_window_size", -1),
                  right = node_.Int("right_window_size", -1);
    if (std::min(left, right) < -1)
      node_.Fail(InvalidArgument("expected window sizes from -1, got ", left, " and ", right));
    if (left >= 0) require(AtMost(query - key, node_.List({left})));
    if (right >= 0) require(AtMost(key - query, node_.List({right})));
    may_mask_whole_rows_ = node_.HasInput(kMask) || node_.HasInput(kKeyCounts) || left >= 0;
    return visible;
  }

  std::optional<Expression> Bias(DataType real) {
    std::optional<Expression> bias;
    if (const std::optional<Expression> visible = Visible())
      bias = visible->Select(node_.Scalar(0, real), node_.Scalar(-kInfinity, real));
    if (node_.HasInput(kMask)) bias = bias ? *bias + GivenBias(real) : GivenBias(real);
    return bias ? std::optional(Grouped(*bias)) : std::nullopt;
  }

  OnnxNode& node_;
  const Expression queries_;
  const int64_t key_heads_;
  const Expression keys_, values_;
  bool may_mask_whole_rows_ = false;
};

ValueId RotaryEmbedding(OnnxNode& node) {
  const Expression x = SplitHeads(node, node.Input(0), "num_heads", node.Int("num_heads", 0));
  const int64_t given = node.Int("rotary_embedding_dim", 0);
  const Expression width = given == 0 ? x.Extent(3) : node.List({given}), half = width / 2;
  // The two members of each pair are neighbours, or lie half the width apart.
  const bool interleaved = node.Flag("interleaved");
  const int64_t member_axis = interleaved ? 4 : 3;
  const Expression two = node.List({2}), start = node.List({0}), outer = x.Extents({0, 1, 2});
  const Expression pairs =
      Widened(x.Slice(3, start, width))
          .Reshape({outer, interleaved ? half : two, interleaved ? two : half});
  const auto factors = [&](size_t input) {
    const Expression rows =
        node.HasInput(3) ? node.Input(input).Gather(node.Input(3)) : node.Input(input);
    return Widened(rows.Slice(2, start, half))
        .Reshape({rows.Extents({0, 1}), half})
        .Unsqueeze({1, member_axis});
  };
  const Expression cosine = factors(1), sine = factors(2), first = pairs.Part(member_axis, 0, 1),
                   second = pairs.Part(member_axis, 1, 2);
  const Expression rotated =
      Concatenate({cosine * first - sine * second, sine * first + cosine * second}, member_axis)
          .Reshape({outer, width})
          .To(x.data_type());
  return JoinHeads(given == 0 ? rotated : Concatenate({rotated, x.Slice(3, width, x.Extent(3))}, 3),
                   node.Input(0));
}

}  // namespace

void AddAttention(LoweringTable& table) {
  table["Attention"] = [](OnnxNode& node) { return AttentionLowering(node).Lower(); };
  table["RotaryEmbedding"] = RotaryEmbedding;
}

}  // namespace quern::onnx_import
