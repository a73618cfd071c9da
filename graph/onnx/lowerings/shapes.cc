// Operators that rearrange, cut or repeat a tensor.
#include <algorithm>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId Shape(OnnxNode& node) {
  const Expression x = node.Input(0);
  const int64_t rank = x.rank();
  const auto bound = [&](std::string_view name, int64_t absent) {
    const int64_t axis = node.Int(name, absent);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const Dims axes = Range(bound("start", 0), bound("end", rank));
  return std::ssize(axes) == rank ? x.Shape() : x.Extents(axes);
}

ValueId Reshape(OnnxNode& node) {
  return node.Emit("Reshape", node.Inputs(), {{"allow_zero", Dims{node.Int("allowzero", 0)}}});
}

ValueId Squeeze(OnnxNode& node) {
  const Expression x = node.Input(0);
  const std::optional<Expression> given = node.ListFromAttributeOrInput("axes", 1);
  if (given && given->KnownExtent(0) > 0) return WithoutAxes(x, *given);
  const Dims shape = x.type().shape;
  if (!IsStatic(shape)) return node.Fail(NeedsExtents("with open extents, axes must be given"));
  Dims axes = Range(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] != 1; });
  return x.Squeeze(axes);
}

ValueId Unsqueeze(OnnxNode& node) {
  const std::optional<Expression> axes = node.ListFromAttributeOrInput("axes", 1);
  return axes ? WithAxes(node.Input(0), *axes) : node.Refuse(InvalidArgument("axes are missing"));
}

ValueId Transpose(OnnxNode& node) {
  Dims reversed = Range(0, node.Input(0).rank());
  std::ranges::reverse(reversed);
  return node.Input(0).Transpose(node.Take<Dims>("perm").value_or(reversed));
}

ValueId AlongAxis(OnnxNode& node, std::string_view op) {
  return node.Emit(op, node.Inputs(), {{"axis", Dims{node.Int("axis", 1)}}});
}

ValueId Slice(OnnxNode& node) {
  if (node.opset() < 10) {
    const Dims starts = node.Ints("starts");
    return node.Input(0).Emit(
        "Slice", {node.List(starts), node.List(node.Ints("ends")),
                  node.List(node.Take<Dims>("axes").value_or(Range(0, std::ssize(starts))))});
  }
  if (!node.HasInput(4) || node.HasInput(3)) return node.Emit("Slice", node.Inputs());
  const Expression axes = node.List(Range(0, std::min(node.Input(1).type().elements(), kMaxRank)));
  return node.Input(0).Emit("Slice", {node.Input(1), node.Input(2), axes, node.Input(4)});
}

ValueId Split(OnnxNode& node) {
  const Expression x = node.Input(0);
  const int64_t axis = node.Axis(0, x.rank()), count = node.output_count();
  std::optional<Expression> sizes = node.ListFromAttributeOrInput("split", 1);
  if (sizes && sizes->KnownExtent(0) == 0) sizes.reset();
  if (node.Int("num_outputs", count) != count || (sizes && sizes->KnownExtent(0) != count)) {
    return node.Fail(InvalidArgument("expected a part for each of its ", count, " outputs"));
  }
  // From opset 18, the last of equal parts may be smaller.
  const bool uneven = !sizes && node.opset() >= 18;
  const Expression extent = x.Extent(axis),
                   equal = (uneven ? extent + (count - 1) : extent) / count;
  std::vector<Expression> bounds = {node.List({0})};
  for (int64_t i = 0; i < count; ++i)
    bounds.push_back(bounds.back() + (sizes ? Max(sizes->Part(0, i, i + 1), 0) : equal));
  // Slices would clamp sizes that do not add up, and Reshape refuses them.
  const bool adds_up = uneven || Equal(bounds.back(), extent).KnownValue() == 1;
  const Expression whole = adds_up ? x : x.Reshape({x.ShapeWith(axis, bounds.back())});
  for (int64_t i = 1; i < count; ++i) node.AddOutput(whole.Slice(axis, bounds[i], bounds[i + 1]));
  return whole.Slice(axis, bounds[0], bounds[1]);
}

ValueId Tile(OnnxNode& node) {
  Expression x = node.Input(0);
  const int64_t rank = x.rank();
  const Expression repeats = node.Input(1).Reshape({node.List({rank})});
  std::vector<Expression> extents;
  extents.reserve(rank);
  for (int64_t axis = 0; axis < rank; ++axis) extents.push_back(x.Extent(axis));
  // Each repetition is a new axis of a view, and only the reshape copies.
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Expression count = repeats.Part(0, axis, axis + 1);
    if (count.KnownValue() == 1) continue;
    if (x.rank() == kMaxRank) x = x.Reshape({Concatenate(extents)});
    const Expression single = x.Unsqueeze({axis});
    x = single.Broadcast(single.ShapeWith(axis, count));
    extents[axis] = extents[axis] * count;
  }
  if (x.rank() != rank) x = x.Reshape({Concatenate(extents)});
  return x;
}

Expression BlockSize(OnnxNode& node) {
  const int64_t size = node.Int("blocksize", 0);
  if (size > 0 && node.Input(0).rank() == 4) return node.List({size});
  return node.Refuse(InvalidArgument("expected an image and a positive blocksize, got ",
                                     node.Input(0).type(), " and ", size));
}

ValueId DepthToSpace(OnnxNode& node) {
  const Expression x = node.Input(0), block = BlockSize(node),
                   depth = x.Extent(1) / (block * block);
  const Expression blocks = node.Choice("mode", "DCR", {"DCR", "CRD"}) == "DCR"
                                ? x.Reshape({x.Extent(0), block, block, depth, x.Extents({2, 3})})
                                      .Transpose({0, 3, 4, 1, 5, 2})
                                : x.Reshape({x.Extent(0), depth, block, block, x.Extents({2, 3})})
                                      .Transpose({0, 1, 4, 2, 5, 3});
  return blocks.Reshape({x.Extent(0), depth, x.Extents({2, 3}) * block});
}

ValueId SpaceToDepth(OnnxNode& node) {
  const Expression x = node.Input(0), block = BlockSize(node), rows = x.Extent(2) / block,
                   columns = x.Extent(3) / block;
  const Expression blocks =
      x.Reshape({x.Extents({0, 1}), rows, block, columns, block}).Transpose({0, 3, 5, 1, 2, 4});
  return blocks.Reshape({x.Extent(0), x.Extent(1) * block * block, rows, columns});
}

}  // namespace

void AddShapes(LoweringTable& table) {
  table["Concat"] = [](OnnxNode& node) { return AlongAxis(node, "Concat"); };
  table["DepthToSpace"] = DepthToSpace;
  table["Expand"] = [](OnnxNode& node) { return node.Emit("Broadcast", node.Inputs()); };
  table["Flatten"] = [](OnnxNode& node) { return AlongAxis(node, "Flatten"); };
  table["Identity"] = [](OnnxNode& node) { return node.Input(0); };
  table["Reshape"] = Reshape;
  table["Shape"] = Shape;
  table["Size"] = [](OnnxNode& node) {
    return node.Input(0).Size(0, node.Input(0).rank()).AsScalar();
  };
  table["Slice"] = Slice;
  table["SpaceToDepth"] = SpaceToDepth;
  table["Split"] = Split;
  table["Squeeze"] = Squeeze;
  table["Tile"] = Tile;
  table["Transpose"] = Transpose;
  table["Unsqueeze"] = Unsqueeze;
}

}  // namespace quern::onnx_import
