// A one-hot row times a matrix is one row of the matrix.
#include <algorithm>
#include <cmath>

#include "graph/passes/rewriting.h"

namespace quern {
namespace {

bool CanIndexRows(DataType type) { return type == DataType::kInt32 || type == DataType::kInt64; }

bool IsTheNumber(const Matcher& matcher, ValueId id, int64_t number) {
  const std::optional<Tensor>& known = matcher.value(id).constant;
  if (known && known->type().elements() == 1 && CanIndexRows(known->type().data_type))
    return known->ToInts()->front() == number;
  return matcher.Scalar(id) == static_cast<double>(number);
}

// The bools behind a tensor of zeros and ones.
ValueId BoolsBehind(const Matcher& matcher, ValueId id) {
  while (const Node* conversion = matcher.Producer(id, "TypeCvt")) {
    if (matcher.value(id).type.data_type.quantized()) return id;
    id = conversion->inputs[0];
  }
  const Node* select = matcher.Producer(id, "Select");
  const bool is_indicator =
      select != nullptr && IsTheNumber(matcher, select->inputs[1], 1) &&
      IsTheNumber(matcher, select->inputs[2], 0) &&
      matcher.value(select->inputs[0]).type.shape == matcher.value(id).type.shape;
  return is_indicator ? select->inputs[0] : id;
}

// The indices, of shape [..., 1], for their comparison with 0, 1, ... up to before `count`.
std::optional<ValueId> HotIndices(const Matcher& matcher, ValueId id, int64_t count) {
  const Node* comparison = matcher.Elemwise(BoolsBehind(matcher, id), "EQ");
  for (size_t i = 0; comparison != nullptr && i < 2; ++i) {
    const Value &indices = matcher.value(comparison->inputs[i]),
                &range = matcher.value(comparison->inputs[1 - i]);
    if (range.constant && CanIndexRows(range.type.data_type) && range.type.rank() > 0 &&
        range.type.shape.back() == count && *range.constant->ToInts() == Range(0, count) &&
        indices.type.rank() > 0 && indices.type.shape.back() == 1) {
      return comparison->inputs[i];
    }
  }
  return {};
}

std::optional<Expression> OneHotLookup(const Matcher& matcher, const Node& node,
                                       const AsOperand& operand) {
  if (node.op->name != "MatMul") return {};
  const Value& table = matcher.value(node.inputs[1]);
  if (!table.constant || table.type.data_type != DataType::kFloat32 || table.type.rank() != 2 ||
      table.type.elements() == 0) {
    return {};
  }
  const int64_t count = table.type.shape[0];
  const std::optional<ValueId> hot = HotIndices(matcher, node.inputs[0], count);
  // A weight that is not finite makes NaN of its whole column, even in the rows that do not pick
  // it.
  const auto is_finite = [](float weight) { return std::isfinite(weight); };
  if (!hot || !std::ranges::all_of(table.constant->values<float>(), is_finite)) return {};
  // An index that is out of range equals none of the range, and so gives zeros.
  const Expression indices = operand(*hot), nearest = Min(Max(indices, 0), count - 1),
                   rows = operand(node.inputs[1]).Gather(nearest.Squeeze({-1}));
  return Equal(indices, nearest).Select(rows, rows.Scalar(0));
}

}  // namespace

absl::StatusOr<bool> RecognizeLookups(Graph& graph, const PassContext& context) {
  return RewriteAsFormulas(graph, context, OneHotLookup);
}

}  // namespace quern
