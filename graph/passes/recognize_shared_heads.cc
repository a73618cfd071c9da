// Exporters repeat each head of keys and values for the heads of queries that share it. Here the
// axis of heads is split in two instead, so that the repeat stays a broadcast and is never copied.
#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// Keys or values, of four axes, that are a reshaped broadcast and perhaps then transposed.
struct RepeatedHeads {
  static std::optional<RepeatedHeads> Find(const Matcher& matcher, ValueId id) {
    const Node* transposition = matcher.Producer(id, "Transpose");
    const ValueId merged = transposition != nullptr ? transposition->inputs[0] : id;
    const Dims& shape = matcher.value(merged).type.shape;
    const Dims permutation =
        transposition != nullptr ? transposition->attributes.Ints("permutation") : Range(0, 4);
    ValueId source = merged;
    while (const Node* reshape = matcher.Producer(source, "Reshape")) source = reshape->inputs[0];
    const Node* broadcast = matcher.Producer(source, "Broadcast");
    if (broadcast == nullptr || shape.size() != 4 || shape[permutation[1]] <= 0) return {};
    const Dims &narrow = matcher.value(broadcast->inputs[0]).type.shape,
               &wide = matcher.value(source).type.shape;
    const int64_t axis = permutation[1], heads = shape[axis];
    // The repeat is the last of the axes that the reshape joins into that of the heads.
    for (size_t end = axis + 1; narrow.size() == wide.size() && end <= wide.size(); ++end) {
      const int64_t repeats = wide[end - 1];
      if (narrow[end - 1] == 1 && repeats > 1 &&
          ElementCount(std::span(wide).first(end).subspan(axis)) == heads) {
        return RepeatedHeads{source, merged, permutation, heads / repeats, repeats};
      }
    }
    return {};
  }

  // [batch, groups, repeats, ...]. It is a reshape of a reshape, and so is right whatever the open
  // extents turn out to be.
  Expression Grouped(const AsOperand& operand) const {
    const int64_t axis = permutation[1];
    const Expression x = operand(broadcast);
    Dims order;
    for (int64_t from : permutation) {
      order.push_back(from > axis ? from + 1 : from);
      if (from == axis) order.push_back(axis + 1);
    }
    return x.Reshape({operand(merged).ShapeWith(axis, x.List({groups, repeats}))}).Transpose(order);
  }

  ValueId broadcast, merged;
  Dims permutation;
  int64_t groups, repeats;
};

std::optional<Expression> GroupedAttention(const Matcher& matcher, const Node& node,
                                           const AsOperand& operand) {
  if (node.op->name != "Attention" || matcher.value(node.output()).type.rank() != 4) return {};
  const auto keys = RepeatedHeads::Find(matcher, node.inputs[1]),
             values = RepeatedHeads::Find(matcher, node.inputs[2]);
  if (!keys || !values || keys->groups != values->groups || keys->repeats != values->repeats)
    return {};
  // The queries and the mask have all the heads, or one that is broadcast.
  const auto grouped = [&](ValueId id) {
    const Expression given = operand(id), x = given.Unsqueeze(Range(0, 4 - given.rank()));
    return x.Reshape({x.ShapeWith(1, Min(x.Extent(1), x.List({keys->groups, keys->repeats})))});
  };
  std::vector<ValueId> others = {keys->Grouped(operand), values->Grouped(operand)};
  if (node.inputs.size() > 3) others.push_back(grouped(node.inputs[3]));
  const Expression y = grouped(node.inputs[0]).Emit("Attention", others, node.attributes);
  return y.Reshape({y.Extent(0), y.List({keys->groups * keys->repeats}), y.Extents({3, 4})});
}

}  // namespace

absl::StatusOr<bool> RecognizeSharedHeads(Graph& graph, const PassContext& context) {
  return RewriteAsFormulas(graph, context, GroupedAttention);
}

}  // namespace quern
