// Constants, and operators that rearrange or pick elements.
#include <algorithm>

#include "graph/onnx/lowerings.h"

namespace quern::onnx_import {
namespace {

ValueId Constant(OnnxNode& node) {
  if (auto tensor = node.Take<Tensor>("value")) return node.EmitConstant(*tensor);
  if (auto ints = node.Take<Dims>("value_ints")) return node.EmitInts(*ints);
  if (auto floats = node.Take<Floats>("value_floats")) {
    return node.EmitConstant(
        *Tensor::FromDoubles({DataType::kFloat32, {std::ssize(*floats)}}, *floats));
  }
  if (node.HasAttribute("value_int")) {
    return node.EmitConstant(
        Tensor::FromInts({node.Int("value_int", 0)}).Reinterpreted({DataType::kInt64, {}}));
  }
  if (node.HasAttribute("value_float")) {
    return node.EmitScalar(node.Float("value_float", 0), DataType::kFloat32);
  }
  return node.Fail(Unimplemented("expected a dense, numeric value"));
}

ValueId Shape(OnnxNode& node) {
  const int64_t rank = node.Type(node.Input(0)).rank();
  const auto bound = [&](std::string_view name, int64_t absent) {
    const int64_t axis = node.Int(name, absent);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const Dims axes = Range(bound("start", 0), bound("end", rank));
  const ValueId shape = node.Emit("Shape", node.Inputs());
  if (std::ssize(axes) == rank) return shape;
  return node.Emit("Gather", {shape, node.EmitInts(axes)});
}

ValueId Reshape(OnnxNode& node) {
  return node.Emit("Reshape", node.Inputs(), {{"allow_zero", Dims{node.Int("allowzero", 0)}}});
}

ValueId Squeeze(OnnxNode& node) {
  const ValueId input = node.Input(0);
  Dims axes = node.IntsFromAttributeOrInput("axes", 1).value_or(Dims());
  if (axes.empty()) {
    const Dims shape = node.Type(input).shape;
    if (!IsStatic(shape)) return node.Fail(Unimplemented("with open extents, axes must be given"));
    axes = Range(0, std::ssize(shape));
    std::erase_if(axes, [&](int64_t axis) { return shape[axis] != 1; });
  }
  return node.Emit("Squeeze", {input}, {{"axes", axes}});
}

ValueId Unsqueeze(OnnxNode& node) {
  const std::optional<Dims> axes = node.IntsFromAttributeOrInput("axes", 1);
  if (!axes) return node.Fail(InvalidArgument("axes are missing"));
  return node.Emit("Unsqueeze", {node.Input(0)}, {{"axes", *axes}});
}

ValueId Transpose(OnnxNode& node) {
  Dims reversed = Range(0, node.Type(node.Input(0)).rank());
  std::ranges::reverse(reversed);
  return node.Emit("Transpose", node.Inputs(),
                   {{"permutation", node.Take<Dims>("perm").value_or(reversed)}});
}

ValueId AlongAxis(OnnxNode& node, std::string_view op, int64_t default_axis) {
  return node.Emit(op, node.Inputs(), {{"axis", Dims{node.Int("axis", default_axis)}}});
}

ValueId Slice(OnnxNode& node) {
  if (node.opset() < 10) {
    const Dims starts = node.Ints("starts");
    return node.Emit(
        "Slice", {node.Input(0), node.EmitInts(starts), node.EmitInts(node.Ints("ends")),
                  node.EmitInts(node.Take<Dims>("axes").value_or(Range(0, std::ssize(starts))))});
  }
  if (!node.HasInput(4) || node.HasInput(3)) return node.Emit("Slice", node.Inputs());
  const ValueId axes =
      node.EmitInts(Range(0, std::min(node.Type(node.Input(1)).elements(), kMaxRank)));
  return node.Emit("Slice", {node.Input(0), node.Input(1), node.Input(2), axes, node.Input(4)});
}

}  // namespace

void AddShapeLowerings(LoweringTable& table) {
  table["Concat"] = [](OnnxNode& node) { return AlongAxis(node, "Concat", 1); };
  table["Expand"] = [](OnnxNode& node) { return node.Emit("Broadcast", node.Inputs()); };
  table["Flatten"] = [](OnnxNode& node) { return AlongAxis(node, "Flatten", 1); };
  table["Gather"] = [](OnnxNode& node) { return AlongAxis(node, "Gather", 0); };
  table["Identity"] = [](OnnxNode& node) { return node.Emit("Identity", node.Inputs()); };
  table["NonZero"] = [](OnnxNode& node) { return node.Emit("NonZero", node.Inputs()); };
  table["Constant"] = Constant;
  table["Reshape"] = Reshape;
  table["Shape"] = Shape;
  table["Slice"] = Slice;
  table["Squeeze"] = Squeeze;
  table["Transpose"] = Transpose;
  table["Unsqueeze"] = Unsqueeze;
}

}  // namespace quern::onnx_import
