#include <algorithm>
#include <cmath>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

bool IsFloat32(const Matcher& matcher, const Node& node) {
  return matcher.value(node.output()).type.data_type == DataType::kFloat32;
}

// x, for its reduction along the last axis in this mode.
std::optional<ValueId> ReducedAlongRows(const Matcher& matcher, ValueId id, std::string_view mode) {
  const Node* reduction = matcher.Producer(id, "Reduce");
  const bool matches =
      reduction != nullptr && reduction->attributes.Text("mode") == mode &&
      reduction->attributes.Text("result") == "DEFAULT" &&
      reduction->attributes.Ints("axes") == Dims{matcher.value(id).type.rank() - 1};
  return matches ? std::optional(reduction->inputs[0]) : std::nullopt;
}

// x, for its mean along the last axis, which may be written as a sum over the count.
std::optional<ValueId> Averaged(const Matcher& matcher, ValueId id) {
  const Matcher::Scaled sum = matcher.WithoutFactor(id);
  const std::optional<ValueId> terms = ReducedAlongRows(matcher, sum.x, "SUM");
  if (!terms) return ReducedAlongRows(matcher, id, "MEAN");
  const int64_t count = matcher.value(*terms).type.shape.back();
  return count > 0 && std::abs(sum.factor * static_cast<double>(count) - 1) < 2e-7 ? terms
                                                                                   : std::nullopt;
}

bool IsSquare(const Matcher& matcher, ValueId id, ValueId x) {
  if (const Node* product = matcher.Elemwise(id, "MUL"))
    return product->inputs == std::vector{x, x};
  const Node* power = matcher.Producer(id, "PowC");
  return power != nullptr && power->inputs[0] == x && power->attributes.Float("exponent") == 2;
}

// y, for 1 / sqrt(y) or for y to the power of -1/2.
std::optional<ValueId> UnderInverseRoot(const Matcher& matcher, ValueId id) {
  if (const Node* power = matcher.Producer(id, "PowC"))
    return power->attributes.Float("exponent") == -0.5 ? std::optional(power->inputs[0])
                                                       : std::nullopt;
  const Node* inverse = matcher.Elemwise(id, "TRUE_DIV");
  if (inverse == nullptr || matcher.Scalar(inverse->inputs[0]) != 1) return {};
  const Node* root = matcher.Elemwise(inverse->inputs[1], "SQRT");
  return root != nullptr ? std::optional(root->inputs[0]) : std::nullopt;
}

// x and y, for x / sqrt(y) however it is written.
std::optional<std::pair<ValueId, ValueId>> OverRoot(const Matcher& matcher, const Node& node) {
  if (matcher.Elemwise(node.output(), "TRUE_DIV") != nullptr) {
    if (const Node* root = matcher.Elemwise(node.inputs[1], "SQRT"))
      return std::pair(node.inputs[0], root->inputs[0]);
  } else if (matcher.Elemwise(node.output(), "MUL") != nullptr) {
    for (size_t i : {0, 1}) {
      if (const std::optional<ValueId> y = UnderInverseRoot(matcher, node.inputs[1 - i]))
        return std::pair(node.inputs[i], *y);
    }
  }
  return {};
}

// x / sqrt(mean(x²) + epsilon).
std::optional<Replacement> RootMeanSquare(const Matcher& matcher, const Node& node) {
  const auto quotient = OverRoot(matcher, node);
  if (!quotient || !IsFloat32(matcher, node)) return {};
  const std::optional<Matcher::Shifted> variance = matcher.WithoutTerm(quotient->second);
  const std::optional<ValueId> square = variance ? Averaged(matcher, variance->x) : std::nullopt;
  if (!square || !IsSquare(matcher, *square, quotient->first)) return {};
  return Replacement{"LayerNormalization",
                     {quotient->first},
                     {{"epsilon", Floats{variance->term}}, {"mode", "RMS"}}};
}

std::optional<Replacement> Standardization(const Matcher& matcher, const Node& node) {
  std::optional<Replacement> found = RootMeanSquare(matcher, node);
  const Node* centring = found ? matcher.Elemwise(found->inputs[0], "SUB") : nullptr;
  if (centring == nullptr || Averaged(matcher, centring->inputs[1]) != centring->inputs[0])
    return {};
  found->inputs = {centring->inputs[0]};
  found->attributes.erase("mode");
  return found;
}

// PyTorch writes a group normalization as an instance normalization of [N, groups, the rest].
std::optional<Replacement> ReshapedInstances(const Matcher& matcher, const Node& node) {
  const Node* instances =
      node.op->name == "Reshape" ? matcher.Producer(node.inputs[0], "GroupNormalization") : nullptr;
  const Node* grouping = instances != nullptr && instances->attributes.Int("groups") == 0
                             ? matcher.Producer(instances->inputs[0], "Reshape")
                             : nullptr;
  if (grouping == nullptr) return {};
  const ValueId x = grouping->inputs[0];
  const Dims &shape = matcher.value(x).type.shape,
             &grouped = matcher.value(grouping->output()).type.shape;
  if (shape.size() < 2 || shape[1] == kOpen || grouped[1] <= 0) return {};
  const std::optional<Tensor>& target = matcher.value(grouping->inputs[1]).constant;
  const bool keeps_batch =
      (shape[0] != kOpen && shape[0] == grouped[0]) ||
      (target && target->ToInts()->front() == 0 && grouping->attributes.Int("allow_zero") == 0);
  const Node* extents = matcher.Producer(node.inputs[1], "Shape");
  const bool restores_shape = IsStatic(shape) || (extents != nullptr && extents->inputs[0] == x);
  const Dims one_each = {grouped[1]};
  if (!keeps_batch || !restores_shape ||
      matcher.value(instances->inputs[1]).type.shape != one_each ||
      matcher.value(instances->inputs[2]).type.shape != one_each) {
    return {};
  }
  return Replacement{
      "GroupNormalization",
      {x, instances->inputs[1], instances->inputs[2]},
      {{"groups", one_each}, {"epsilon", instances->attributes.FloatList("epsilon")}}};
}

// A normalization takes in its scale, and after that its bias.
std::optional<Replacement> NormalizationParameter(const Matcher& matcher, const Node& node) {
  if (node.op->name != "Elemwise" || node.inputs.size() != 2) return {};
  const std::string& mode = node.attributes.Text("mode");
  for (size_t i : {0, 1}) {
    const Node* normalization = matcher.Producer(node.inputs[i], "LayerNormalization");
    if (normalization == nullptr || !matcher.IsReadOnce(normalization->output())) continue;
    std::vector<ValueId> inputs = normalization->inputs;
    // An open extent might turn out to be 1, and be broadcast.
    const Dims channels = {matcher.value(inputs[0]).type.shape.back()};
    if (inputs.size() != (mode == "MUL"   ? 1
                          : mode == "ADD" ? 2
                                          : 0) ||
        !IsStatic(channels) || matcher.value(node.inputs[1 - i]).type.shape != channels) {
      continue;
    }
    inputs.push_back(node.inputs[1 - i]);
    return Replacement{"LayerNormalization", std::move(inputs), normalization->attributes};
  }
  return {};
}

// x, for Select(x != x, 0, x). Exporters guard against rows that are wholly masked this way.
std::optional<ValueId> WithNansZeroed(const Matcher& matcher, ValueId id) {
  const Node* select = matcher.Producer(id, "Select");
  if (select == nullptr || matcher.Scalar(select->inputs[1]) != 0) return {};
  const ValueId x = select->inputs[2];
  const Node* is_nan = matcher.Elemwise(select->inputs[0], "NOT");
  const Node* equal = is_nan != nullptr ? matcher.Elemwise(is_nan->inputs[0], "EQ") : nullptr;
  return equal != nullptr && equal->inputs == std::vector{x, x} ? std::optional(x) : std::nullopt;
}

// Attention without its values, for a scaled product of queries and keys.
std::optional<Replacement> Scores(const Matcher& matcher, ValueId id) {
  const Matcher::Scaled scores = matcher.WithoutFactor(id);
  const Node* product = matcher.Producer(scores.x, "MatMul");
  if (product == nullptr || !matcher.IsReadOnce(id) || !matcher.IsReadOnce(scores.x)) return {};
  const Matcher::Scaled queries = matcher.WithoutFactor(product->inputs[0]),
                        keys = matcher.WithoutFactor(product->inputs[1]);
  const double scale = scores.factor * queries.factor * keys.factor;
  // Scaling last must not overflow where scaling first did not.
  if (!(std::abs(scale) >= 1e-4 && std::abs(scale) <= 1e4)) return {};
  return Replacement{"Attention", {queries.x, keys.x}, {{"scale", Floats{scale}}}};
}

std::optional<Replacement> Attention(const Matcher& matcher, const Node& node) {
  if (node.op->name != "MatMul" || !IsFloat32(matcher, node) || !matcher.IsReadOnce(node.inputs[0]))
    return {};
  const std::optional<ValueId> guarded = WithNansZeroed(matcher, node.inputs[0]);
  const Node* softmax = matcher.Producer(guarded.value_or(node.inputs[0]), "Softmax");
  if (softmax == nullptr ||
      softmax->attributes.Int("axis") != matcher.value(softmax->output()).type.rank() - 1) {
    return {};
  }
  std::optional<Replacement> attention = Scores(matcher, softmax->inputs[0]);
  const Node* masked = matcher.Elemwise(softmax->inputs[0], "ADD");
  for (size_t i = 0; !attention && masked != nullptr && i < 2; ++i) {
    attention = Scores(matcher, masked->inputs[i]);
    if (attention) attention->inputs.push_back(masked->inputs[1 - i]);
  }
  if (!attention) return {};
  attention->inputs.insert(attention->inputs.begin() + 2, node.inputs[1]);
  if (guarded) attention->attributes["nan_weights"] = "ZERO";
  return attention;
}

// Select(the largest of a row of the mask is minus infinity, 0, attention with that mask).
std::optional<Replacement> MaskedRowGuard(const Matcher& matcher, const Node& node) {
  const Node* attention =
      node.op->name == "Select" ? matcher.Producer(node.inputs[2], "Attention") : nullptr;
  if (attention == nullptr || attention->inputs.size() < 4 || matcher.Scalar(node.inputs[1]) != 0)
    return {};
  // With a constant mask, the condition has been folded.
  const std::optional<Tensor>& known = matcher.value(node.inputs[0]).constant;
  if (known && std::ranges::count(known->bytes(), 0) == std::ssize(known->bytes()))
    return Replacement{"Identity", {attention->output()}};
  const Node* is_masked = matcher.Elemwise(node.inputs[0], "EQ");
  if (is_masked == nullptr || matcher.Scalar(is_masked->inputs[1]) != -INFINITY ||
      ReducedAlongRows(matcher, is_masked->inputs[0], "MAX") != attention->inputs[3] ||
      !matcher.IsReadOnce(attention->output())) {
    return {};
  }
  Replacement guarded{"Attention", attention->inputs, attention->attributes};
  guarded.attributes["masked_rows"] = "ZERO";
  return guarded;
}

}  // namespace

absl::StatusOr<bool> RecognizeBlocks(Graph& graph, const PassContext& context) {
  const Dims rows = {2, 16, 64}, columns = {2, 64, 16};
  std::vector<Rule> rules;
  if (DeviceRuns(context, "LayerNormalization", {rows, rows}))
    rules = {Standardization, NormalizationParameter};
  if (DeviceRuns(context, "LayerNormalization", {rows, rows}, {{"mode", "RMS"}}))
    rules.push_back(RootMeanSquare);
  if (DeviceRuns(context, "GroupNormalization", {rows, {16}, {16}, rows}))
    rules.push_back(ReshapedInstances);
  if (DeviceRuns(context, "Attention", {rows, columns, rows, rows})) rules.push_back(Attention);
  if (DeviceRuns(context, "Attention", {rows, columns, rows, rows}, {{"masked_rows", "ZERO"}}))
    rules.push_back(MaskedRowGuard);
  return Rewrite(graph, context, rules);
}

}  // namespace quern
