#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "graph/passes/passes.h"

namespace quern {
namespace {

// A mask would overflow, and a lone epsilon would vanish. Small weights among others do no harm.
bool FitsFloat16(const Tensor& constant) {
  constexpr float kLargest = 65504, kSmallestNormal = 0x1p-14F;
  float largest = 0;
  for (float value : constant.values<float>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest == 0 || (largest >= kSmallestNormal && largest <= kLargest);
}

bool Rearranges(const Operator& op) { return op.view != nullptr || op.parts != nullptr; }

// Has chosen nodes read and give another type. Each value keeps its old form too, as a conversion
// that is dead unless something still needs it.
class Converter {
 public:
  Converter(Graph& graph, const OperatorRegistry& operators, DataType from, DataType to)
      : graph_(graph),
        type_cvt_(operators.Find("TypeCvt")),
        bit_cast_(operators.Find("BitCast")),
        identity_(operators.Find("Identity")),
        from_(from),
        to_(to) {}

  // `suits` chooses among the nodes that read the old type, and is told whether one of their inputs
  // is already computed in the new one.
  absl::StatusOr<bool> Convert(absl::FunctionRef<bool(const Node&, bool follows)> suits) && {
    const size_t values = graph_.values.size();
    for (Node& node : std::exchange(graph_.nodes, {})) {
      for (ValueId& input : node.inputs) {
        if (const auto same = same_.find(input); same != same_.end()) input = same->second;
      }
      const bool follows = std::ranges::any_of(node.data_inputs(),
                                               [&](ValueId id) { return computed_.contains(id); });
      if (node.may_skip_rounding && to_ == DataType::kFloat32) {
        ABSL_RETURN_IF_ERROR(AddWithoutRounding(std::move(node), follows));
      } else if (MayConvert(node) && suits(node, follows)) {
        ABSL_RETURN_IF_ERROR(AddConverted(std::move(node)));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    return graph_.values.size() != values || !computed_.empty();
  }

 private:
  DataType TypeOf(ValueId id) const { return graph_.values[id].type.data_type; }

  bool MayConvert(const Node& node) const {
    return node.op != type_cvt_ && node.op != bit_cast_ && !node.op->has_side_effects &&
           !node.op->is_from_plugin && !node.op->runs_on_host() &&
           !graph_.values[node.output()].constant &&
           std::ranges::any_of(node.data_inputs(), [&](ValueId id) { return TypeOf(id) == from_; });
  }

  ValueId AddTwin(ValueId id) {
    return twins_[id] =
               graph_.AddValue({.name = absl::StrCat(graph_.values[id].name, " in ", to_)});
  }

  absl::Status Add(Node node) {
    ABSL_RETURN_IF_ERROR(InferNode(graph_, node));
    graph_.nodes.push_back(std::move(node));
    return absl::OkStatus();
  }

  absl::Status AddConversion(ValueId from, ValueId to, DataType type) {
    ABSL_ASSIGN_OR_RETURN(Attributes attributes,
                          CompleteAttributes(*type_cvt_, {{"to", type.ToString()}}));
    return Add({absl::StrCat("conversion to ", graph_.values[to].name),
                type_cvt_,
                std::move(attributes),
                {from},
                {to}});
  }

  absl::Status AddConverted(Node node) {
    for (ValueId& input : std::span(node.inputs).first(node.data_inputs().size())) {
      if (TypeOf(input) != from_) continue;
      if (!twins_.contains(input)) {
        ABSL_RETURN_IF_ERROR(AddConversion(input, AddTwin(input), to_));
      }
      input = twins_[input];
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<ValueType> types,
                          InferTypes(*node.op, {node.attributes, graph_.InputsOf(node)}));
    std::vector<ValueId> converted;
    for (size_t i = 0; i < types.size(); ++i) {
      // A comparison, for one, gives the same type as before.
      if (types[i].tensor.data_type == TypeOf(node.outputs[i])) continue;
      computed_.insert(converted.emplace_back(node.outputs[i]));
      node.outputs[i] = AddTwin(node.outputs[i]);
    }
    ABSL_RETURN_IF_ERROR(Add(std::move(node)));
    for (ValueId output : converted)
      ABSL_RETURN_IF_ERROR(AddConversion(twins_[output], output, from_));
    return absl::OkStatus();
  }

  absl::Status AddWithoutRounding(Node conversion, bool follows) {
    const ValueId input = conversion.inputs[0], output = conversion.output();
    if (TypeOf(output) == from_) {
      computed_.insert(output);
      if (TypeOf(input) == to_) {
        twins_[output] = input;
      } else {
        ABSL_RETURN_IF_ERROR(AddConversion(input, AddTwin(output), to_));
      }
    } else if (follows) {
      conversion.inputs[0] = twins_[input];
      if (TypeOf(output) == to_) {
        // The node stays only if it is a graph output, whose name must be kept.
        same_[output] = twins_[input];
        conversion = {conversion.name, identity_, {}, conversion.inputs, {output}};
      }
    }
    return Add(std::move(conversion));
  }

  Graph& graph_;
  const Operator *const type_cvt_, *const bit_cast_, *const identity_;
  const DataType from_, to_;
  // From a value to its form in the other type.
  absl::flat_hash_map<ValueId, ValueId> twins_;
  // The values that are mere conversions of their twins.
  absl::flat_hash_set<ValueId> computed_;
  // From a conversion that is no longer needed to the value that it equals.
  absl::flat_hash_map<ValueId, ValueId> same_;
};

bool Computes(const Operator& op) { return !Rearranges(op) && !op.only_copies; }

// For each value, whether its elements reach a node that computes with them.
std::vector<bool> FindOperands(const Graph& graph) {
  std::vector<bool> is_operand(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!Computes(*node.op) && !is_operand[node.output()]) continue;
    for (ValueId input : node.data_inputs()) is_operand[input] = true;
  }
  return is_operand;
}

absl::StatusOr<bool> Widen(Graph& graph, const PassContext& context, bool lone_nodes) {
  bool changed = false;
  for (const DataType narrow : {DataType::kFloat16, DataType::kBfloat16}) {
    const std::vector<bool> is_operand = FindOperands(graph);
    const auto suits = [&](const Node& node, bool follows) {
      // A table is not widened just to pick a few rows from it.
      const bool starts =
          Computes(*node.op) && graph.values[node.output()].type.data_type == narrow;
      return follows || (starts && (lone_nodes || is_operand[node.output()]));
    };
    ABSL_ASSIGN_OR_RETURN(
        const bool widened,
        Converter(graph, context.operators, narrow, DataType::kFloat32).Convert(suits));
    changed |= widened;
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> UseFloat16(Graph& graph, const PassContext& context) {
  const auto fits = [&](ValueId id) {
    const Value& value = graph.values[id];
    return value.type.data_type == DataType::kFloat32 &&
           (!value.constant || FitsFloat16(*value.constant));
  };
  const auto suits = [&](const Node& node, bool follows) {
    // A mask of the lowest float32 would overflow, and a wholly masked row would then give NaN.
    if (node.op->name == "Attention" && node.inputs.size() > 3) return false;
    const Float16Use use =
        Rearranges(*node.op) ? Float16Use::kIfAnInputDoes : node.op->float16_use(node.attributes);
    return (use == Float16Use::kAlways || (use == Float16Use::kIfAnInputDoes && follows)) &&
           fits(node.output()) && std::ranges::all_of(node.data_inputs(), fits);
  };
  return Converter(graph, context.operators, DataType::kFloat32, DataType::kFloat16).Convert(suits);
}

absl::StatusOr<bool> UseFloat32(Graph& graph, const PassContext& context) {
  return Widen(graph, context, /*lone_nodes=*/false);
}

absl::StatusOr<bool> UseFloat32Throughout(Graph& graph, const PassContext& context) {
  return Widen(graph, context, /*lone_nodes=*/true);
}

}  // namespace quern
