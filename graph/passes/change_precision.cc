#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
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

class Converter {
 public:
  Converter(Graph& graph, const OperatorRegistry& operators, DataType from, DataType to)
      : graph_(graph), type_cvt_(operators.Find("TypeCvt")), from_(from), to_(to) {}

  absl::StatusOr<bool> Convert() && {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (Suits(node)) {
        ABSL_RETURN_IF_ERROR(AddConverted(std::move(node)));
      } else {
        graph_.nodes.push_back(std::move(node));
      }
    }
    return !computed_.empty();
  }

 private:
  Float16Use UseOf(const Node& node) const {
    if (node.op->view != nullptr || node.op->parts != nullptr) return Float16Use::kIfAnInputDoes;
    const Float16Use use = node.op->float16_use(node.attributes);
    // Whatever gives its inputs' type can do so in a wider one.
    const bool widens = to_ == DataType::kFloat32 && node.op != type_cvt_ &&
                        !node.op->is_from_plugin && !node.attributes.contains("result");
    return widens ? std::max(use, Float16Use::kIfAnInputDoes) : use;
  }

  bool Suits(const Node& node) const {
    const Value& output = graph_.values[node.output];
    if (output.type.data_type != from_ || output.constant || node.op->has_side_effects)
      return false;
    const Float16Use use = UseOf(node);
    const auto is_computed = [&](ValueId id) { return computed_.contains(id); };
    const auto fits = [&](ValueId id) {
      const Value& input = graph_.values[id];
      if (!IsFloat(input.type.data_type)) return to_ == DataType::kFloat32;
      return input.type.data_type == from_ &&
             (to_ == DataType::kFloat32 || !input.constant || FitsFloat16(*input.constant));
    };
    return use != Float16Use::kNever &&
           (use == Float16Use::kAlways || std::ranges::any_of(node.data_inputs(), is_computed)) &&
           std::ranges::all_of(node.data_inputs(), fits);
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
                to});
  }

  absl::Status AddConverted(Node node) {
    for (ValueId& input : std::span(node.inputs).first(node.data_inputs().size())) {
      if (graph_.values[input].type.data_type != from_) continue;
      if (!twins_.contains(input)) {
        ABSL_RETURN_IF_ERROR(AddConversion(input, AddTwin(input), to_));
      }
      input = twins_[input];
    }
    const ValueId output = std::exchange(node.output, AddTwin(node.output));
    computed_.insert(output);
    ABSL_RETURN_IF_ERROR(Add(std::move(node)));
    return AddConversion(twins_[output], output, from_);
  }

  Graph& graph_;
  const Operator* const type_cvt_;
  const DataType from_, to_;
  // From a value to its form in the other type.
  absl::flat_hash_map<ValueId, ValueId> twins_;
  // The values that are mere conversions of their twins.
  absl::flat_hash_set<ValueId> computed_;
};

}  // namespace

absl::StatusOr<bool> UseFloat16(Graph& graph, const PassContext& context) {
  return Converter(graph, context.operators, DataType::kFloat32, DataType::kFloat16).Convert();
}

absl::StatusOr<bool> UseFloat32(Graph& graph, const PassContext& context) {
  return Converter(graph, context.operators, DataType::kFloat16, DataType::kFloat32).Convert();
}

}  // namespace quern
