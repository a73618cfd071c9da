// Operators that put the contents of windows back into an image.
#include "graph/onnx/lowerings/unpooling.h"

#include <algorithm>

#include "graph/onnx/lowerings/formulas.h"
#include "graph/onnx/lowerings/lowerings.h"
#include "graph/onnx/lowerings/windows.h"

namespace quern::onnx_import {
namespace {

// An attribute of `count` numbers, for which `least` is also the default.
Expression AxisNumbers(OnnxNode& node, std::string_view name, int64_t count, int64_t least) {
  const Dims list = node.Take<Dims>(name).value_or(Dims(count, least));
  if (std::ssize(list) == count &&
      std::ranges::all_of(list, [&](int64_t x) { return x >= least && x <= kMaxExtent; })) {
    return node.List(list);
  }
  return node.Refuse(InvalidArgument(name, " needs ", count, " values from ", least, " to ",
                                     kMaxExtent, ", got ", ToString(list)));
}

// With an `output_shape`, indices count within that shape, as in PyTorch and ONNX Runtime.
ValueId MaxUnpool(OnnxNode& node) {
  const Expression x = node.Input(0);
  const int64_t axes = x.rank() - 2;
  if (axes < 1 || !node.HasAttribute("kernel_shape"))
    return node.Fail(InvalidArgument("expected an image and a kernel_shape, got ", x.type()));
  const Expression pads = AxisNumbers(node, "pads", 2 * axes, 0);
  const Expression extents =
      (x.Extents(Range(2, x.rank())) - 1) * AxisNumbers(node, "strides", axes, 1) +
      AxisNumbers(node, "kernel_shape", axes, 1) - pads.Part(0, 0, axes) -
      pads.Part(0, axes, 2 * axes);
  const Expression shape = node.HasInput(2) ? node.Input(2).Reshape({node.List({x.rank()})})
                                            : Concatenate({x.Extents({0, 1}), extents});
  Expression size = node.List({1});
  for (int64_t axis = 0; axis < x.rank(); ++axis) size = size * shape.Part(0, axis, axis + 1);
  return x.Scalar(0)
      .Broadcast(size)
      .Emit("Scatter", {node.Input(1).Flat(), x.Flat()})
      .Reshape({shape});
}

ValueId ColumnsToImage(OnnxNode& node) {
  const Expression x = node.Input(0);
  return (IsFloat(x.data_type()) ? Widened(x) : x.To(DataType::kInt64))
      .Emit("SumBlocks", {node.Input(1), node.Input(2)},
            {{"strides", node.Ints("strides")},
             {"dilations", node.Ints("dilations")},
             {"pads", node.Ints("pads")}})
      .To(x.data_type());
}

}  // namespace

ValueId MaxPoolIndices(OnnxNode& node) {
  OnnxNode copy = node;
  Attributes attributes = Window(copy);
  attributes["window"] = copy.Ints("kernel_shape");
  attributes["ceil_mode"] = Dims{copy.Int("ceil_mode", 0)};
  attributes["column_major"] = Dims{copy.Int("storage_order", 0)};
  if (!copy.status().ok()) return node.Fail(copy.status());
  const Expression x = node.Input(0);
  return (ElementBytes(x.data_type()) < 4 ? x.To(DataType::kFloat32) : x)
      .Emit("PoolingIndices", {}, std::move(attributes));
}

void AddUnpooling(LoweringTable& table) {
  table["Col2Im"] = ColumnsToImage;
  table["MaxUnpool"] = MaxUnpool;
}

}  // namespace quern::onnx_import
