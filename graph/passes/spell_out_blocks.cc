// The reverse of recognition. A formula of tuned kernels beats a reference kernel, and on an
// accelerator it spares the trip to the CPU.
#include "graph/passes/rewriting.h"

namespace quern {
namespace {

Expression GroupNormalizationFormula(const Node& node, const AsOperand& operand) {
  const Expression x = operand(node.inputs[0]), channels = x.Extent(1);
  const int64_t given = node.attributes.Int("groups");
  const Expression groups = given > 0 ? x.List({given}) : channels, members = channels / groups;
  const Expression grouped = x.Reshape({x.Extent(0), groups, members, x.Size(2, x.rank())});
  const Expression centred = grouped - grouped.Reduce("MEAN", {2, 3}),
                   variance = (centred * centred).Reduce("MEAN", {2, 3});
  const auto list = [&](size_t input) {
    const Expression own = operand(node.inputs[input]);
    return own.Reshape({groups, own.Extent(0) / groups, x.List({1})});
  };
  const Expression factor = list(1) / (variance + node.attributes.Float("epsilon")).Apply("SQRT"),
                   bias = list(2);
  return (centred * factor + bias).Reshape({x.Shape()});
}

Expression RotationFormula(const Node& node, const AsOperand& operand) {
  const Expression x = operand(node.inputs[0]), half = x.Extent(-1) / 2;
  const bool are_neighbours = node.attributes.Text("pairs") == "NEIGHBOURS";
  const int64_t member_axis = are_neighbours ? -1 : -2;
  const auto in_pairs = [&](Expression rows) {
    const Expression members = Max(rows.Extent(-1) / half, 1);
    return rows.Reshape({rows.Extents(Range(0, rows.rank() - 1)), are_neighbours ? half : members,
                         are_neighbours ? members : half});
  };
  const Expression pairs = in_pairs(x), cosines = in_pairs(operand(node.inputs[1])),
                   sines = in_pairs(operand(node.inputs[2]));
  const Expression turned =
      Concatenate({-pairs.Part(member_axis, 1, 2), pairs.Part(member_axis, 0, 1)}, member_axis);
  const Expression y = pairs * cosines + turned * sines;
  return y.Reshape({y.Extents(Range(0, y.rank() - 2)), x.Extent(-1)});
}

}  // namespace

absl::StatusOr<bool> SpellOutBlocks(Graph& graph, const PassContext& context) {
  const Dims rows = {2, 16, 64};
  const bool normalizes = DeviceRuns(context, "GroupNormalization", {rows, {16}, {16}, rows}),
             rotates = DeviceRuns(context, "Rotation", {rows, rows, rows, rows});
  const auto spell_out = [&](const Matcher& matcher, const Node& node,
                             const AsOperand& operand) -> std::optional<Expression> {
    const DataType type = matcher.value(node.output()).type.data_type;
    // The steps of a formula could overflow a 16-bit float.
    const auto lacks_kernel = [&](bool has_float32_kernel) {
      return type == DataType::kFloat64 || (type == DataType::kFloat32 && !has_float32_kernel);
    };
    if (node.op->name == "GroupNormalization" && lacks_kernel(normalizes))
      return GroupNormalizationFormula(node, operand);
    if (node.op->name == "Rotation" && lacks_kernel(rotates)) return RotationFormula(node, operand);
    return {};
  };
  return RewriteAsFormulas(graph, context, spell_out);
}

}  // namespace quern
