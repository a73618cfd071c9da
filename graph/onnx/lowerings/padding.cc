// Padding and cropping, one axis at a time.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// Where each position, which may lie outside the extent, is read from.
Expression Sources(const std::string& mode, Expression positions, Expression extent) {
  if (mode == "EDGE") return Min(Max(positions, 0), extent - 1);
  if (mode == "WRAP") return FloorMod(positions, extent);
  const Expression period = Max(extent * 2 - 2, 1), phase = FloorMod(positions, period);
  return Min(phase, period - phase);
}

// The beginnings of all axes, and then their ends.
Expression AllPads(OnnxNode& node, int64_t rank) {
  const Expression pads = node.ListFromAttributeOrInput("pads", 1).value_or(node.List({}));
  if (!node.HasInput(3)) return pads.Reshape({node.List({2 * rank})});
  const Expression axes = CheckedIndices(node.Input(3), node.List({rank}));
  return node.List(Dims(2 * rank, 0)).Emit("Scatter", {Concatenate({axes, axes + rank}), pads});
}

Expression Padded(Expression x, int64_t axis, Expression before, Expression after,
                  const std::string& mode, Expression value) {
  if (before.KnownValue() == 0 && after.KnownValue() == 0) return x;
  // Negative pads crop, and that comes first.
  if (Min(before, after).KnownValue().value_or(-1) < 0) {
    const Expression start = Max(-before, 0), end = x.Extent(axis) + Min(after, 0);
    // What one side crops beyond the data comes off the other's padding.
    before = Max(before, 0) + Min(end, 0);
    after = Max(after, 0) + Min(x.Extent(axis) - start, 0);
    x = x.Slice(axis, start, Max(end, 0));
  }
  const Expression extent = x.Extent(axis);
  const auto margin = [&](Expression first, Expression count) {
    return mode == "CONSTANT" ? value.Broadcast(x.ShapeWith(axis, count))
                              : x.Gather(Sources(mode, count.Iota() + first, extent), axis);
  };
  // Whatever computes x can then write it straight between its margins.
  std::vector<Expression> parts = {x};
  if (before.KnownValue() != 0) parts.insert(parts.begin(), margin(-before, before));
  if (after.KnownValue() != 0) parts.push_back(margin(extent, after));
  return Concatenate(parts, axis);
}

ValueId Pad(OnnxNode& node) {
  Expression x = node.Input(0);
  const int64_t rank = x.rank();
  const std::string mode = node.Choice("mode", "constant", {"CONSTANT", "EDGE", "REFLECT", "WRAP"});
  const Expression pads = AllPads(node, rank);
  const Expression value = node.InputOr(2, node.Float("value", 0), x.data_type()).AsScalar();
  for (int64_t axis = 0; axis < rank; ++axis) {
    x = Padded(x, axis, pads.Part(0, axis, axis + 1), pads.Part(0, rank + axis, rank + axis + 1),
               mode, value);
  }
  return x;
}

ValueId CenterCropPad(OnnxNode& node) {
  Expression x = node.Input(0);
  const absl::StatusOr<Dims> axes =
      ResolveAxes(node.Take<Dims>("axes").value_or(Range(0, x.rank())), x.rank());
  if (!axes.ok()) return node.Fail(axes.status());
  const Expression extents =
      node.Input(1).To(DataType::kInt64).Reshape({node.List({std::ssize(*axes)})});
  for (int64_t i = 0; const int64_t axis : *axes) {
    // The odd element is added or dropped at the end.
    const Expression growth = extents.Part(0, i, i + 1) - x.Extent(axis), before = growth / 2;
    x = Padded(x, axis, before, growth - before, "CONSTANT", x.Scalar(0));
    ++i;
  }
  return x;
}

}  // namespace

void AddPadding(LoweringTable& table) {
  table["CenterCropPad"] = CenterCropPad;
  table["Pad"] = Pad;
}

}  // namespace quern::onnx_import
