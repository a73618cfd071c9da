// Rotary embeddings, as exporters spell them out.
#include <algorithm>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// One member of each pair along the last axis of `source`.
struct PairMembers {
  bool operator==(const PairMembers&) const = default;

  ValueId source;
  bool are_neighbours, are_second;
};

// For the first or second half of a tensor's last axis, or its even or odd elements.
std::optional<PairMembers> SlicedMembers(const Matcher& matcher, ValueId id) {
  const Node* slice = matcher.Producer(id, "Slice");
  if (slice == nullptr || slice->inputs.size() < 4) return {};
  // Its start, end, axis and step.
  Dims cut;
  for (ValueId list : slice->shape_inputs()) {
    const std::optional<Tensor>& known = matcher.value(list).constant;
    if (!known || known->type().elements() != 1) return {};
    cut.push_back(known->ToInts()->front());
  }
  const TensorType& source = matcher.value(slice->inputs[0]).type;
  const int64_t width = source.shape.back(), step = cut.size() > 3 ? cut[3] : 1;
  if ((cut[2] != -1 && cut[2] != source.rank() - 1) || width <= 0 || (step != 1 && step != 2) ||
      matcher.value(id).type.shape.back() * 2 != width) {
    return {};
  }
  const int64_t start = cut[0] < 0 ? cut[0] + width : cut[0];
  if (start != 0 && start != (step == 2 ? 1 : width / 2)) return {};
  return PairMembers{slice->inputs[0], step == 2, start != 0};
}

// Two tensors that are joined as the members of pairs along the last axis.
struct JoinedMembers {
  ValueId first, second;
  bool are_neighbours;
};

// For two that are concatenated, or are stacked along a new last axis and then flattened.
std::optional<JoinedMembers> AsJoinedMembers(const Matcher& matcher, ValueId id) {
  const Node* reshape = matcher.Producer(id, "Reshape");
  const Node* concat = matcher.Producer(reshape != nullptr ? reshape->inputs[0] : id, "Concat");
  if (concat == nullptr || concat->inputs.size() != 2) return {};
  const Dims& joined = matcher.value(concat->output()).type.shape;
  if (concat->attributes.Int("axis") != std::ssize(joined) - 1) return {};
  if (reshape == nullptr) return JoinedMembers{concat->inputs[0], concat->inputs[1], false};
  std::vector<ValueId> members;
  for (ValueId input : concat->inputs) {
    const Node* added = matcher.Producer(input, "Unsqueeze");
    if (added == nullptr || (added->attributes.Ints("axes") != Dims{-1} &&
                             added->attributes.Ints("axes") != Dims{std::ssize(joined) - 1})) {
      return {};
    }
    members.push_back(added->inputs[0]);
  }
  // Two open extents could change places in the reshape.
  Dims flat = matcher.value(members[0]).type.shape;
  if (flat.empty() || flat.back() == kOpen || std::ranges::count(flat, kOpen) > 1) return {};
  flat.back() *= 2;
  if (flat != matcher.value(id).type.shape) return {};
  return JoinedMembers{members[0], members[1], true};
}

Replacement RotationOf(const PairMembers& members, ValueId cosines, ValueId sines) {
  return {"Rotation",
          {members.source, cosines, sines},
          {{"pairs", members.are_neighbours ? "NEIGHBOURS" : "HALVES"}}};
}

// An open or broadcast last axis would change what the factors mean to a Rotation.
bool IsAsWide(const Matcher& matcher, ValueId factors, ValueId x) {
  const Dims& shape = matcher.value(factors).type.shape;
  return !shape.empty() && shape.back() == matcher.value(x).type.shape.back();
}

// The other factor of a product with x.
std::optional<ValueId> FactorOf(const Matcher& matcher, ValueId id, ValueId x) {
  const Node* product = matcher.Elemwise(id, "MUL");
  for (size_t i = 0; product != nullptr && i < 2; ++i) {
    if (product->inputs[i] == x && IsAsWide(matcher, product->inputs[1 - i], x))
      return product->inputs[1 - i];
  }
  return {};
}

// The first members of x, for the tensor that has (-b, a) in place of each pair (a, b) of x.
std::optional<PairMembers> QuarterTurned(const Matcher& matcher, ValueId id) {
  const std::optional<JoinedMembers> joined = AsJoinedMembers(matcher, id);
  const Node* negation = joined ? matcher.Elemwise(joined->first, "NEGATE") : nullptr;
  const auto first = negation != nullptr ? SlicedMembers(matcher, joined->second) : std::nullopt;
  if (!first || first->are_second || first->are_neighbours != joined->are_neighbours) return {};
  const PairMembers second{first->source, first->are_neighbours, true};
  return SlicedMembers(matcher, negation->inputs[0]) == second ? first : std::nullopt;
}

// x * cosines + (x after a quarter turn) * sines.
std::optional<Replacement> SumOfTurns(const Matcher& matcher, const Node& node) {
  if (matcher.Elemwise(node.output(), "ADD") == nullptr) return {};
  for (size_t term : {0, 1}) {
    const Node* product = matcher.Elemwise(node.inputs[term], "MUL");
    for (size_t i = 0; product != nullptr && i < 2; ++i) {
      const std::optional<PairMembers> members = QuarterTurned(matcher, product->inputs[i]);
      if (!members) continue;
      const std::optional<ValueId> cosines =
                                       FactorOf(matcher, node.inputs[1 - term], members->source),
                                   sines = FactorOf(matcher, product->output(), product->inputs[i]);
      if (cosines && sines) return RotationOf(*members, *cosines, *sines);
    }
  }
  return {};
}

// Members of pairs, times their factors.
struct ScaledMembers {
  PairMembers members;
  ValueId id, factors;
};
std::optional<ScaledMembers> AsScaledMembers(const Matcher& matcher, ValueId id) {
  const Node* product = matcher.Elemwise(id, "MUL");
  for (size_t i = 0; product != nullptr && i < 2; ++i) {
    const ValueId x = product->inputs[i], factors = product->inputs[1 - i];
    const std::optional<PairMembers> members = SlicedMembers(matcher, x);
    if (members && IsAsWide(matcher, factors, x)) return ScaledMembers{*members, x, factors};
  }
  return {};
}

// (a * cosines - b * sines, b * cosines + a * sines) for each pair (a, b).
std::optional<Replacement> JoinedTurns(const Matcher& matcher, const Node& node) {
  const std::optional<JoinedMembers> joined = AsJoinedMembers(matcher, node.output());
  if (!joined) return {};
  const Node *difference = matcher.Elemwise(joined->first, "SUB"),
             *sum = matcher.Elemwise(joined->second, "ADD");
  if (difference == nullptr || sum == nullptr) return {};
  const auto a = AsScaledMembers(matcher, difference->inputs[0]),
             b = AsScaledMembers(matcher, difference->inputs[1]);
  if (!a || !b || a->members != PairMembers{b->members.source, joined->are_neighbours, false} ||
      b->members != PairMembers{a->members.source, joined->are_neighbours, true}) {
    return {};
  }
  for (size_t i : {0, 1}) {
    if (FactorOf(matcher, sum->inputs[i], b->id) == a->factors &&
        FactorOf(matcher, sum->inputs[1 - i], a->id) == b->factors) {
      return RotationOf(a->members, a->factors, b->factors);
    }
  }
  return {};
}

std::optional<Replacement> SpelledOutRotation(const Matcher& matcher, const Node& node) {
  if (matcher.value(node.output()).type.data_type != DataType::kFloat32) return {};
  const std::optional<Replacement> sum = SumOfTurns(matcher, node);
  return sum ? sum : JoinedTurns(matcher, node);
}

}  // namespace

absl::StatusOr<bool> RecognizeRotations(Graph& graph, const PassContext& context) {
  const Dims rows = {16, 64};
  if (!DeviceRuns(context, "Rotation", {rows, rows, rows, rows})) return false;
  return Rewrite(graph, context, {{SpelledOutRotation}});
}

}  // namespace quern
