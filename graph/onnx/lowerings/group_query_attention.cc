// ONNX Runtime's attention for decoders, in which each sample's cache has a length of its own.
#include "graph/onnx/lowerings/attention.h"
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

class GroupQueryLowering {
 public:
  explicit GroupQueryLowering(OnnxNode& node)
      : node_(node),
        batch_(node.Input(kQuery).Extent(0)),
        length_(node.Input(kQuery).Extent(1)),
        total_(node.Input(kTotalLength).AsCount()),
        past_capacity_(node.HasInput(kPastKey) ? node.Input(kPastKey).Extent(2) : node.List({0})),
        is_prompt_(Equal(length_, total_)),
        counts_(node.Input(kLastPositions).To(DataType::kInt64).Reshape({batch_}) + 1),
        past_counts_(CheckedPastCounts()),
        positions_(past_counts_.Unsqueeze({1}) + length_.Iota()) {}

  ValueId Lower() {
    RefuseWhatIsNotSupported();
    AttentionOperands operands = Heads();
    const bool interleaved = node_.Flag("rotary_interleaved");
    if (node_.Flag("do_rotary")) {
      const Expression positions = RotaryPositions(), width = node_.Input(kCosines).Extent(1) * 2,
                       cosines = node_.Input(kCosines).Gather(positions),
                       sines = node_.Input(kSines).Gather(positions);
      for (Expression* x : {&operands.queries, &operands.keys})
        *x = Rotate({*x, cosines, sines, width, interleaved});
    }
    const Expression rows = CacheRows(operands.keys.Extent(1));
    for (const auto& [x, past] :
         {std::pair(&operands.keys, kPastKey), std::pair(&operands.values, kPastValue)}) {
      const Expression present = Present(*x, past, rows);
      node_.AddOutput(present);
      *x = present.Slice(2, node_.List({0}), total_);
    }
    if (const double scale = node_.Float("scale", 0); scale != 0) operands.scale = scale;
    operands.softcap = node_.Float("softcap", 0);
    operands.bias = Bias(ScoreType(operands.queries));
    operands.may_mask_whole_rows = true;
    if (node_.Int("smooth_softmax", 0) == 1 || node_.HasInput(kSinks)) AddSinks(operands);
    return JoinHeads(Attend(operands).output, node_.Input(kQuery));
  }

 private:
  enum InputIndex {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotalLength,
    kCosines,
    kSines,
    kPositions,
    kBias,
    kSinks
  };

  void RefuseWhatIsNotSupported() const {
    RefuseInputs(node_, kSinks + 1,
                 {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"});
    RefuseFlags(node_, {"qk_output", "sliding_window_cache", "kv_cache_bit_width"});
    for (const char* name : {"k_quant_type", "v_quant_type"}) node_.Choice(name, "NONE", {"NONE"});
    // These matter only with q_norm_weight.
    for (const char* name : {"qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"})
      node_.Ignore(name);
    if (node_.HasInput(kPastKey) != node_.HasInput(kPastValue))
      node_.Fail(InvalidArgument("past_key and past_value must come together"));
  }

  // How much of each sample's cache is filled. A count that does not fit it fails the run.
  Expression CheckedPastCounts() const {
    const Expression counts = is_prompt_.Select(counts_.Scalar(0), counts_ - length_),
                     beyond = Max(Min(past_capacity_, total_ - length_) + 1, 0);
    return CheckedIndices(Less(counts, 0).Select(beyond, counts), beyond);
  }

  // Of the new positions alone.
  AttentionOperands Heads() const {
    const Expression query = node_.Input(kQuery);
    const int64_t heads = node_.Int("num_heads", 0), key_heads = node_.Int("kv_num_heads", 0);
    if (query.rank() != 3 || key_heads <= 0 || heads < key_heads || heads > INT32_MAX ||
        heads % key_heads != 0) {
      const Expression none = node_.Refuse(InvalidArgument(
          "expected a query of 3 axes, and num_heads to be a multiple of kv_num_heads, got ",
          query.type(), ", ", heads, " and ", key_heads));
      return {none, none, none};
    }
    if (!node_.HasInput(kKey)) {
      const int64_t values = heads + key_heads, end = values + key_heads;
      const Expression all = SplitHeads(node_, query, "num_heads", end);
      return {all.Part(1, 0, heads), all.Part(1, heads, values), all.Part(1, values, end)};
    }
    const Expression queries = SplitHeads(node_, query, "num_heads", heads);
    const auto split = [&](size_t input) {
      return node_.Input(input)
          .Reshape({batch_, length_, node_.List({key_heads}), queries.Extent(3)})
          .Transpose({0, 2, 1, 3});
    };
    return {queries, split(kKey), split(kValue)};
  }

  Expression RotaryPositions() const {
    if (!node_.HasInput(kPositions)) return positions_;
    const Expression given = node_.Input(kPositions).To(DataType::kInt64);
    // A prompt counts on from the very first of them.
    return is_prompt_.Select(given.Part(0, 0, 1).Part(1, 0, 1) + positions_,
                             given.Slice(1, node_.List({0}), length_));
  }

  // For each sample, head and position of the next cache: its row in what Present joins. A sample's
  // new positions follow its own past ones, and zeros fill the rest.
  Expression CacheRows(Expression key_heads) const {
    const Expression position = Max(total_, past_capacity_).Iota(), past = past_counts_.Along(0, 3),
                     joined = past_capacity_ + length_ + 1;
    const Expression own =
        Less(position, past).Select(position, Min(position - past, length_) + past_capacity_);
    return (batch_ * key_heads).Iota().Reshape({batch_, key_heads, node_.List({1})}) * joined + own;
  }

  Expression Present(Expression fresh, size_t past, Expression rows) const {
    std::vector<Expression> parts = {fresh, ZeroPosition(fresh)};
    if (node_.HasInput(past)) parts.insert(parts.begin(), node_.Input(past));
    const Expression joined = Concatenate(parts, 2);
    return joined.Reshape({joined.Size(0, 3), joined.Extent(3)}).Gather(rows);
  }

  static Expression ZeroPosition(Expression x) {
    return x.Scalar(0).Broadcast(x.ShapeWith(2, x.List({1})));
  }

  Expression Bias(DataType real) const {
    const Expression key = total_.Iota().Along(3, 4), query = positions_.Unsqueeze({1, 3});
    const bool is_causal = node_.Flag("causal", true);
    const int64_t window = node_.Int("local_window_size", -1);
    if (window != -1 && (window <= 0 || !is_causal)) {
      return node_.Refuse(InvalidArgument(
          "expected a local_window_size of -1, or a positive one with 'causal', got ", window));
    }
    Expression visible = Less(key, counts_.Along(0, 4));
    if (is_causal) visible = visible.Apply("AND", {AtMost(key, query)});
    if (window > 0) visible = visible.Apply("AND", {Less(query - key, node_.List({window}))});
    const Expression given = node_.HasInput(kBias)
                                 ? node_.Input(kBias).Slice(3, node_.List({0}), total_).To(real)
                                 : node_.Scalar(0, real);
    return visible.Select(given, node_.Scalar(-kInfinity, real));
  }

  // A sink takes a share of a head's weight and gives nothing, like a key and a value of zeros.
  void AddSinks(AttentionOperands& operands) const {
    const Expression bias = *operands.bias;
    const Expression sinks = node_.InputOr(kSinks, 0, bias.data_type()).To(bias.data_type()),
                     heads = node_.HasInput(kSinks) ? operands.queries.Extent(1) : node_.List({1});
    const Expression rows = bias.Broadcast(Concatenate({heads, node_.List({1, 1})}));
    const Expression column =
        sinks.Reshape({heads}).Along(1, 4).Broadcast(rows.ShapeWith(3, node_.List({1})));
    operands.bias = Concatenate({rows, column}, 3);
    for (Expression* x : {&operands.keys, &operands.values})
      *x = Concatenate({*x, ZeroPosition(*x)}, 2);
  }

  OnnxNode& node_;
  // Lists of one. `length_` counts the new positions, and `total_` those of the longest sample.
  const Expression batch_, length_, total_, past_capacity_, is_prompt_;
  // For each sample, with and without the new positions.
  const Expression counts_, past_counts_;
  // Of each sample's queries.
  const Expression positions_;
};

}  // namespace

void AddGroupQueryAttention(LoweringTable& table) {
  table["com.microsoft.GroupQueryAttention"] = [](OnnxNode& node) {
    return GroupQueryLowering(node).Lower();
  };
}

}  // namespace quern::onnx_import
