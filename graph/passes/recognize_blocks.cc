#include <cmath>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

bool IsFloat32(const Matcher& matcher, const Node& node) {
  return matcher.value(node.output()).type.data_type == DataType::kFloat32;
}

// x, for its mean along the last axis.
std::optional<ValueId> Averaged(const Matcher& matcher, ValueId id) {
  const Node* mean = matcher.Producer(id, "Reduce");
  const bool matches = mean != nullptr && mean->attributes.Text("mode") == "MEAN" &&
                       mean->attributes.Text("result") == "DEFAULT" &&
                       mean->attributes.Ints("axes") == Dims{matcher.value(id).type.rank() - 1};
  return matches ? std::optional(mean->inputs[0]) : std::nullopt;
}

bool IsSquare(const Matcher& matcher, ValueId id, ValueId x) {
  if (const Node* product = matcher.Elemwise(id, "MUL"))
    return product->inputs == std::vector{x, x};
  const Node* power = matcher.Producer(id, "PowC");
  return power != nullptr && power->inputs[0] == x && power->attributes.Float("exponent") == 2;
}

// The divisor, for x / divisor or x * (1 / divisor).
std::optional<ValueId> Divisor(const Matcher& matcher, const Node& node) {
  if (matcher.Elemwise(node.output(), "TRUE_DIV") != nullptr) return node.inputs[1];
  if (matcher.Elemwise(node.output(), "MUL") == nullptr) return {};
  const Node* inverse = matcher.Elemwise(node.inputs[1], "TRUE_DIV");
  if (inverse == nullptr || matcher.Scalar(inverse->inputs[0]) != 1) return {};
  return inverse->inputs[1];
}

std::optional<Replacement> Standardization(const Matcher& matcher, const Node& node) {
  const std::optional<ValueId> deviation = Divisor(matcher, node);
  if (!deviation || !IsFloat32(matcher, node)) return {};
  const Node *centred = matcher.Elemwise(node.inputs[0], "SUB"),
             *root = matcher.Elemwise(*deviation, "SQRT");
  if (!centred || !root || Averaged(matcher, centred->inputs[1]) != centred->inputs[0]) return {};
  const std::optional<Matcher::Shifted> variance = matcher.WithoutTerm(root->inputs[0]);
  const std::optional<ValueId> square = variance ? Averaged(matcher, variance->x) : std::nullopt;
  if (!square || !IsSquare(matcher, *square, centred->output())) return {};
  return Replacement{
      "LayerNormalization", {centred->inputs[0]}, {{"epsilon", Floats{variance->term}}}};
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

// Whether the device has a kernel for the operator, as it shows on a small case.
bool DeviceRuns(const PassContext& context, std::string_view name,
                const std::vector<Dims>& shapes) {
  const Operator& op = *context.operators.Find(name);
  Problem problem{.input_count = shapes.size() - 1,
                  .operations = {{&op, *CompleteAttributes(op, {})}}};
  for (const Dims& shape : shapes) {
    Problem::Operation& operation = problem.operations[0];
    (problem.tensors.size() < problem.input_count ? operation.inputs : operation.outputs)
        .push_back(problem.tensors.size());
    problem.tensors.push_back({DataType::kFloat32, Layout::Dense(shape)});
  }
  return context.has_kernel(problem);
}

}  // namespace

absl::StatusOr<bool> RecognizeBlocks(Graph& graph, const PassContext& context) {
  const Dims rows = {2, 16, 64}, columns = {2, 64, 16};
  std::vector<Rule> rules;
  if (DeviceRuns(context, "LayerNormalization", {rows, rows}))
    rules = {Standardization, NormalizationParameter};
  if (DeviceRuns(context, "Attention", {rows, columns, rows, rows})) rules.push_back(Attention);
  return Rewrite(graph, context, rules);
}

}  // namespace quern
