// Attention, and the operators that prepare its inputs in a decoder.
#include "graph/onnx/lowerings/attention.h"

#include <algorithm>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// As SplitHeads, but a new axis of heads comes after that of the positions.
Expression WithAxisOfHeads(OnnxNode& node, Expression x, std::string_view attribute,
                           int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads <= 0) {
    return node.Refuse(InvalidArgument("expected 4 axes, or 3 and a positive '", attribute,
                                       "', got ", x.type(), " and ", heads));
  }
  const Expression count = node.List({heads});
  return x.Reshape({x.Extents({0, 1}), count, x.Extent(2) / count});
}

}  // namespace

Expression SplitHeads(OnnxNode& node, Expression x, std::string_view attribute, int64_t heads) {
  return x.rank() == 4 ? x : WithAxisOfHeads(node, x, attribute, heads).Transpose({0, 2, 1, 3});
}

Expression JoinHeads(Expression x, Expression original) {
  if (original.rank() == 4) return x;
  return x.Transpose({0, 2, 1, 3}).Reshape({x.Extents({0, 2}), x.Extent(1) * x.Extent(3)});
}

// These are the steps that RecognizeBlocks turns into one kernel.
Attended Attend(const AttentionOperands& operands) {
  const Expression heads = operands.queries.Extent(1), key_heads = operands.keys.Extent(1);
  const bool has_groups = Equal(heads, key_heads).KnownValue() != 1;
  // Splits the axis of heads in two, so that the query heads of a group meet their one head of keys
  // by broadcasting, and the cache is not copied for each.
  const auto grouped = [&](Expression x) {
    if (!has_groups) return x;
    const Expression groups = Min(x.Extent(1), key_heads);
    return x.Reshape({x.Extent(0), groups, x.Extent(1) / groups, x.Extents({2, 3})});
  };
  const Expression queries = grouped(Widened(operands.queries));
  const DataType real = queries.data_type();
  const Expression scale =
      operands.scale ? queries.Scalar(*operands.scale)
                     : 1 / Max(operands.queries.Extent(3), 1).AsScalar().To(real).Apply("SQRT");
  const Expression products =
      MatrixProduct(queries * scale, grouped(operands.keys.To(real).Transpose({0, 1, 3, 2})));
  const double cap = operands.softcap;
  const Expression capped = cap > 0 ? (products / cap).Apply("TANH") * cap : products;
  const std::optional<Expression> bias =
      operands.bias ? std::optional(grouped(*operands.bias)) : std::nullopt;
  const Expression scores = bias ? capped + *bias : capped;
  const Expression weights =
      scores.To(operands.softmax_in_float64 ? DataType::kFloat64 : real).Emit("Softmax").To(real);

  // The bias tells which rows are wholly masked, so that a NaN in another row is not lost.
  const auto guarded = [&](Expression rows) {
    if (!bias || !operands.may_mask_whole_rows) return rows;
    return Equal(bias->Reduce("MAX", {-1}), -kInfinity).Select(rows.Scalar(0), rows);
  };
  const auto ungrouped = [&](Expression x) {
    if (has_groups) x = x.Reshape({x.Extent(0), heads, x.Extents({3, 4})});
    return x.To(operands.queries.data_type());
  };
  Attended result{ungrouped(guarded(MatrixProduct(weights, grouped(operands.values.To(real)))))};
  if (operands.shown_step) {
    const Expression steps[] = {products, capped, scores, guarded(weights)};
    result.shown = ungrouped(steps[*operands.shown_step]);
  }
  return result;
}

Expression Rotate(const RotaryOperands& operands) {
  const Expression x = operands.x, start = x.List({0}), head = x.Extent(3),
                   width = operands.width.value_or(head), half = width / 2;
  const bool is_whole = !operands.width || Equal(width, head).KnownValue() == 1;
  // Slices would clamp what does not fit, and these reshapes refuse it.
  const Expression turning =
      Widened(is_whole ? x : x.Slice(3, start, width).Reshape({x.ShapeWith(3, width)}));
  const auto factors = [&](Expression table) -> ValueId {
    return table.Slice(2, start, half)
        .To(turning.data_type())
        .Reshape({Min(table.Extents({0, 1}), Max(x.Extents({0, 3 - operands.head_axis}), 1)), half})
        .Unsqueeze({operands.head_axis});
  };
  const Expression turned =
      turning
          .Emit("Rotation", {factors(operands.cosines), factors(operands.sines)},
                {{"pairs", operands.interleaved ? "NEIGHBOURS" : "HALVES"}})
          .To(x.data_type());
  return is_whole ? turned : Concatenate({turned, x.Slice(3, width, head)}, 3);
}

void RefuseInputs(OnnxNode& node, size_t first, std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) {
    if (node.HasInput(first++)) node.Fail(Unimplemented("the input '", name, "' is not supported"));
  }
  if (node.input_count() > first)
    node.Fail(Unimplemented("expected at most ", first, " inputs, got ", node.input_count()));
}

void RefuseFlags(OnnxNode& node, std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) {
    if (node.Flag(name)) node.Fail(Unimplemented("the attribute '", name, "' must be 0"));
  }
}

namespace {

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

    const DataType real = ScoreType(queries_);
    AttentionOperands operands{queries_, keys_, values_};
    if (node_.HasAttribute("scale")) operands.scale = node_.Float("scale", 1);
    operands.softcap = node_.Float("softcap", 0);
    operands.bias = Bias(real);
    operands.may_mask_whole_rows = may_mask_whole_rows_;
    operands.softmax_in_float64 =
        node_.TypeAttribute("softmax_precision", real) == DataType::kFloat64;
    if (node_.output_count() > 3) operands.shown_step = shown;
    const Attended attended = Attend(operands);
    node_.AddOutput(keys_);
    node_.AddOutput(values_);
    if (attended.shown) node_.AddOutput(*attended.shown);
    return JoinHeads(attended.output, node_.Input(kQueries));
  }

 private:
  enum InputIndex { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

  Expression WithPast(size_t input, size_t past) const {
    const Expression x = SplitHeads(node_, node_.Input(input), "kv_num_heads", key_heads_);
    return node_.HasInput(past) ? Concatenate({node_.Input(past), x}, 2) : x;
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
    return bias;
  }

  OnnxNode& node_;
  const Expression queries_;
  const int64_t key_heads_;
  const Expression keys_, values_;
  bool may_mask_whole_rows_ = false;
};

std::optional<Expression> RotaryWidth(OnnxNode& node) {
  const int64_t width = node.Int("rotary_embedding_dim", 0);
  if (width < 0) node.Fail(InvalidArgument("expected a rotary_embedding_dim from 0, got ", width));
  return width == 0 ? std::nullopt : std::optional(node.List({width}));
}

// The result has the shape of input 0, of which `operands.x` is a view with four axes.
ValueId RotateInput(OnnxNode& node, RotaryOperands operands) {
  const Expression given = node.Input(0);
  if (given.rank() == 4) return Rotate(operands);
  operands.head_axis = 2;
  return Rotate(operands).Reshape({given.Shape()});
}

ValueId RotaryEmbedding(OnnxNode& node) {
  const Expression x = WithAxisOfHeads(node, node.Input(0), "num_heads", node.Int("num_heads", 0));
  const auto table = [&](size_t input) {
    return node.HasInput(3) ? node.Input(input).Gather(node.Input(3)) : node.Input(input);
  };
  return RotateInput(node, {x, table(1), table(2), RotaryWidth(node), node.Flag("interleaved")});
}

// ONNX Runtime's takes the positions first, and perhaps only the first of them.
ValueId MicrosoftRotaryEmbedding(OnnxNode& node) {
  RefuseFlags(node, {"is_packed_batching"});
  if (node.Float("scale", 1) != 1)
    return node.Fail(Unimplemented("the attribute 'scale' must be 1"));
  const Expression given = node.Input(0), ids = node.Input(1).To(DataType::kInt64);
  const std::optional<Expression> width = RotaryWidth(node);
  const int64_t heads = node.Int("num_heads", 0);
  const Expression head = node.Input(2).Extent(1) * 2;
  // Without either attribute, the tables tell how wide a head is.
  const Expression x = given.rank() == 3 && heads == 0 && !width
                           ? given.Reshape({given.Extents({0, 1}), given.Extent(2) / head, head})
                           : WithAxisOfHeads(node, given, "num_heads", heads);
  const Expression positions =
      ids.rank() == 2 ? ids : (given.Extent(-2).Iota() + ids.AsScalar()).Unsqueeze({0});
  return RotateInput(node, {x, node.Input(2).Gather(positions), node.Input(3).Gather(positions),
                            width, node.Flag("interleaved")});
}

}  // namespace

void AddAttention(LoweringTable& table) {
  table["Attention"] = [](OnnxNode& node) { return AttentionLowering(node).Lower(); };
  table["RotaryEmbedding"] = RotaryEmbedding;
  table["com.microsoft.RotaryEmbedding"] = MicrosoftRotaryEmbedding;
}

}  // namespace quern::onnx_import
