#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// Its one axis, if `id` is a reduction of `x` in this mode.
std::optional<int64_t> AxisOfReduction(const Matcher& matcher, ValueId id, std::string_view mode,
                                       ValueId x) {
  const Node* reduction = matcher.Producer(id, "Reduce");
  const bool matches = reduction != nullptr && reduction->inputs == std::vector{x} &&
                       reduction->attributes.Text("mode") == mode &&
                       reduction->attributes.Text("result") == "DEFAULT" &&
                       reduction->attributes.Ints("axes").size() == 1;
  return matches ? std::optional(reduction->attributes.Int("axes")) : std::nullopt;
}

// shifted - log(sum(exp(shifted))), where shifted is x - max(x).
std::optional<Replacement> LogarithmOfSoftmax(const Matcher& matcher, const Node& node) {
  if (matcher.Elemwise(node.output(), "SUB") == nullptr ||
      matcher.value(node.output()).type.data_type != DataType::kFloat32)
    return {};
  const Node *shift = matcher.Elemwise(node.inputs[0], "SUB"),
             *logarithm = matcher.Elemwise(node.inputs[1], "LOG");
  const Node* sum =
      logarithm != nullptr ? matcher.Producer(logarithm->inputs[0], "Reduce") : nullptr;
  const Node* powers = sum != nullptr ? matcher.Elemwise(sum->inputs[0], "EXP") : nullptr;
  if (shift == nullptr || powers == nullptr || powers->inputs[0] != shift->output()) return {};
  const std::optional<int64_t> axis =
      AxisOfReduction(matcher, sum->output(), "SUM", powers->output());
  if (!axis || axis != AxisOfReduction(matcher, shift->inputs[1], "MAX", shift->inputs[0]))
    return {};
  return Replacement{"LogSoftmax", {shift->inputs[0]}, {{"axis", Dims{*axis}}}};
}

}  // namespace

absl::StatusOr<bool> RecognizeLogSoftmax(Graph& graph, const PassContext& context) {
  if (!DeviceRuns(context, "LogSoftmax", {{16, 64}, {16, 64}}, {{"axis", Dims{1}}})) return false;
  const Rule rules[] = {LogarithmOfSoftmax};
  return Rewrite(graph, context, rules);
}

}  // namespace quern
