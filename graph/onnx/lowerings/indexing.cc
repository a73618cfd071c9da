// Operators that pick or place elements by their indices, or that find indices.
#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

// The data's leading axes as one, and where each tuple of indices points along it.
struct Tuples {
  Tuples(OnnxNode& node, int64_t batch_axes)
      : data(node.Input(0)), positions(node.Scalar(0, DataType::kInt64)) {
    const Expression indices = node.Input(1);
    const int64_t length = indices.KnownExtent(-1);
    if (length < 0 || batch_axes < 0 || batch_axes >= indices.rank() ||
        length > data.rank() - batch_axes) {
      node.Fail(InvalidArgument("indices ", indices.type(), " with ", batch_axes,
                                " batch axes do not fit ", data.type()));
      return;
    }
    axes = batch_axes + length;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Expression coordinates =
          axis < batch_axes
              ? indices.Extent(axis).Iota().Along(axis, indices.rank() - 1)
              : indices.Part(-1, axis - batch_axes, axis - batch_axes + 1).Squeeze({-1});
      const Expression extent = data.Extent(axis).AsScalar();
      // A lone coordinate is the position, which is checked where it is used.
      const Expression own = axes == 1 ? coordinates.To(DataType::kInt64)
                                       : CheckedIndices(coordinates, data.Extent(axis));
      positions = axis == 0 ? own : positions * extent + own;
    }
    positions = positions.Broadcast(indices.Extents(Range(0, indices.rank() - 1)));
  }

  Expression data, positions;
  int64_t axes = 0;
};

ValueId GatherNd(OnnxNode& node) {
  const auto [data, positions, axes] = Tuples(node, node.Int("batch_dims", 0));
  return data.Reshape({data.Size(0, axes), data.Extents(Range(axes, data.rank()))})
      .Gather(positions);
}

Expression Scatter(OnnxNode& node, Expression data, Expression indices, Expression updates,
                   int64_t axis) {
  const std::string reduction = node.Choice("reduction", "none");
  return data.Emit("Scatter", {indices.To(DataType::kInt64), updates},
                   {{"axis", Dims{axis}}, {"mode", reduction == "NONE" ? "REPLACE" : reduction}});
}

ValueId ScatterElements(OnnxNode& node) {
  return Scatter(node, node.Input(0), node.Input(1), node.Input(2), node.Int("axis", 0));
}

ValueId ScatterNd(OnnxNode& node) {
  const auto [data, positions, axes] = Tuples(node, 0);
  const Expression width = data.Size(axes, data.rank()),
                   count = positions.Size(0, positions.rank());
  const Expression updates = node.Input(2).Reshape({count, width});
  const Expression rows = positions.Reshape({count, node.List({1})}).Broadcast(updates.Shape());
  return Scatter(node, data.Reshape({data.Size(0, axes), width}), rows, updates, 0)
      .Reshape({data.Shape()});
}

ValueId TensorScatter(OnnxNode& node) {
  const Expression cache = node.Input(0), update = node.Input(1);
  const int64_t rank = cache.rank(), axis = node.Axis(-2, rank);
  Expression positions = update.Extent(axis).Iota().Along(axis, rank);
  if (node.HasInput(2)) positions = positions + node.Input(2).Along(0, rank);
  if (node.Choice("mode", "linear", {"LINEAR", "CIRCULAR"}) == "CIRCULAR")
    positions = FloorMod(positions, cache.Extent(axis));
  return Scatter(node, cache, positions.Broadcast(update.Shape()), update, axis);
}

ValueId Compress(OnnxNode& node) {
  const Expression kept = node.Input(1).Emit("NonZero").Squeeze({0});
  return node.HasAttribute("axis") ? node.Input(0).Gather(kept, node.Int("axis", 0))
                                   : node.Input(0).Flat().Gather(kept);
}

ValueId OneHot(OnnxNode& node) {
  const Expression indices = node.Input(0).To(DataType::kInt64), depth = node.Input(1).AsCount();
  const Expression values = node.Input(2).Reshape({node.List({2})});
  const int64_t rank = indices.rank() + 1, axis = node.Axis(-1, rank);
  const Expression given = indices.Unsqueeze({axis}),
                   hot = Less(given, 0).Select(given + depth, given);
  return Equal(hot, depth.Iota().Along(axis, rank))
      .Select(values.Part(0, 1, 2), values.Part(0, 0, 1));
}

ValueId Trilu(OnnxNode& node) {
  const Expression x = node.Input(0), height = x.Extent(-2), width = x.Extent(-1);
  const Expression shift = Min(node.InputOr(1, 0, DataType::kInt64).AsScalar(), width);
  // Where each row meets the diagonal. Bounded, it fits int32, which compares faster.
  const Expression edges =
      Min(Max(height.Iota() + shift, -1), width).To(DataType::kInt32).Unsqueeze({1});
  const Expression columns = width.Iota().To(DataType::kInt32);
  return (node.Flag("upper", true) ? AtMost(edges, columns) : AtMost(columns, edges))
      .Select(x, x.Scalar(0));
}

ValueId ReverseSequence(OnnxNode& node) {
  const Expression x = node.Input(0);
  const int64_t time = node.ResolvedAxis(node.Int("time_axis", 0), x.rank());
  const Expression lengths =
      node.Input(1).Along(node.ResolvedAxis(node.Int("batch_axis", 1), x.rank()), x.rank());
  const Expression steps = x.Extent(time).Iota().Along(time, x.rank());
  return GatherElements(
      x, Less(steps, lengths).Select(lengths - 1 - steps, steps).Broadcast(x.Shape()), time);
}

ValueId ArgExtreme(OnnxNode& node, const std::string& order) {
  const int64_t axis = node.Int("axis", 0);
  // NaN ranks above every number, and yet it is also the minimum, as in NumPy.
  const Expression index =
      node.Input(0).Emit("TopIndices", {node.List({1})},
                         {{"axis", Dims{axis}},
                          {"order", order},
                          {"nan_wins", Dims{order == "SMALLEST" ? 1 : 0}},
                          {"ties", node.Flag("select_last_index") ? "LAST" : "FIRST"}});
  return node.Flag("keepdims", true) ? index : index.Squeeze({axis});
}

ValueId TopK(OnnxNode& node) {
  node.Ignore("sorted");  // They always are.
  const Expression x = node.Input(0),
                   count = node.ListFromAttributeOrInput("k", 1).value_or(node.List({}));
  const int64_t axis = node.Axis(-1, x.rank());
  const Expression indices = x.Emit(
      "TopIndices", {count},
      {{"axis", Dims{axis}}, {"order", node.Flag("largest", true) ? "LARGEST" : "SMALLEST"}});
  node.AddOutput(indices);
  return GatherElements(x, indices, axis);
}

}  // namespace

void AddIndexing(LoweringTable& table) {
  table["ArgMax"] = [](OnnxNode& node) { return ArgExtreme(node, "LARGEST"); };
  table["ArgMin"] = [](OnnxNode& node) { return ArgExtreme(node, "SMALLEST"); };
  table["Compress"] = Compress;
  table["Gather"] = [](OnnxNode& node) {
    return node.Emit("Gather", node.Inputs(), {{"axis", Dims{node.Int("axis", 0)}}});
  };
  table["GatherElements"] = [](OnnxNode& node) {
    return GatherElements(node.Input(0), node.Input(1), node.Axis(0, node.Input(0).rank()));
  };
  table["GatherND"] = GatherNd;
  table["NonZero"] = [](OnnxNode& node) { return node.Emit("NonZero", node.Inputs()); };
  table["OneHot"] = OneHot;
  table["ReverseSequence"] = ReverseSequence;
  table["Scatter"] = table["ScatterElements"] = ScatterElements;
  table["ScatterND"] = ScatterNd;
  table["TensorScatter"] = TensorScatter;
  table["TopK"] = TopK;
  table["Trilu"] = Trilu;
}

}  // namespace quern::onnx_import
