// Each of these activations is x times a gate, with a constant factor somewhere in the product.
#include <cmath>
#include <numbers>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

// Within what a float32 constant can be off by.
bool IsAbout(double value, double wanted) { return std::abs(value / wanted - 1) < 2e-7; }

bool IsScaled(const Matcher& matcher, ValueId id, ValueId x, double factor) {
  const Matcher::Scaled scaled = matcher.WithoutFactor(id);
  return scaled.x == x && IsAbout(scaled.factor, factor);
}

// The mode that equals factor * x * gate, or empty.
std::string_view FindMode(const Matcher& matcher, ValueId x, ValueId gate, double factor) {
  if (const Node* sigmoid = matcher.Elemwise(gate, "SIGMOID"))
    return sigmoid->inputs[0] == x && factor == 1 ? "SILU" : "";
  if (const auto sum = matcher.WithoutTerm(gate); sum && sum->term == 1 && factor == 0.5) {
    const Node* erf = matcher.Elemwise(sum->x, "ERF");
    return erf && IsScaled(matcher, erf->inputs[0], x, 1 / std::numbers::sqrt2) ? "GELU" : "";
  }
  const Node* clamp = matcher.Elemwise(gate, "CLAMP");
  const auto line = clamp != nullptr ? matcher.WithoutTerm(clamp->inputs[0]) : std::nullopt;
  if (!line) return "";
  const Floats& bounds = clamp->attributes.FloatList("parameters");
  const bool in_sixths =
      bounds == Floats{0, 6} && line->term == 3 && line->x == x && IsAbout(factor, 1.0 / 6);
  const bool in_units = bounds == Floats{0, 1} && line->term == 0.5 && factor == 1 &&
                        IsScaled(matcher, line->x, x, 1.0 / 6);
  return in_sixths || in_units ? "H_SWISH" : "";
}

std::optional<Replacement> GatedActivation(const Matcher& matcher, const Node& node) {
  const Matcher::Scaled whole = matcher.WithoutFactor(node.output());
  const Node* product = matcher.Elemwise(whole.x, "MUL");
  if (product == nullptr || matcher.value(whole.x).type.data_type != DataType::kFloat32) return {};
  for (size_t i : {0, 1}) {
    const ValueId other = product->inputs[1 - i];
    const Matcher::Scaled gate = matcher.WithoutFactor(product->inputs[i]);
    for (const auto& [x, factor] : {Matcher::Scaled{other, 1}, matcher.WithoutFactor(other)}) {
      const std::string_view mode =
          FindMode(matcher, x, gate.x, whole.factor * gate.factor * factor);
      if (!mode.empty()) return Replacement{"Elemwise", {x}, {{"mode", std::string(mode)}}};
    }
  }
  return {};
}

}  // namespace

absl::StatusOr<bool> RecognizeActivations(Graph& graph, const PassContext& context) {
  return Rewrite(graph, context, {{GatedActivation}});
}

}  // namespace quern
