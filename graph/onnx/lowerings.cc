// How each ONNX operator is written in the IR.
#include <algorithm>
#include <limits>
#include <numeric>

#include "graph/onnx/onnx_node.h"

namespace quern::onnx_import {
namespace {

Dims Range(int64_t begin, int64_t end) {
  Dims range(std::max<int64_t>(end - begin, 0));
  std::iota(range.begin(), range.end(), begin);
  return range;
}

// ---- Convolution and pooling ----

Attributes Window(OnnxNode& node) {
  Attributes attributes{{"strides", node.Ints("strides")},
                        {"dilations", node.Ints("dilations")},
                        {"pads", node.Ints("pads")}};
  const std::string auto_pad = node.Take<std::string>("auto_pad").value_or("NOTSET");
  if (auto_pad == "VALID") {
    attributes["pads"] = Dims();
  } else if (auto_pad != "NOTSET" && !auto_pad.empty()) {
    attributes["padding"] = auto_pad;
  }
  return attributes;
}

Attributes FilterWindow(OnnxNode& node) {
  const Dims declared = node.Ints("kernel_shape"), filter = node.Type(node.Input(1)).shape;
  if (!declared.empty() && filter.size() > 2 &&
      !Compatible(declared, std::span(filter).subspan(2))) {
    node.Fail(InvalidArgument("kernel_shape ", ToString(declared),
                              " contradicts the filter's shape ", ToString(filter)));
  }
  Attributes attributes = Window(node);
  attributes["groups"] = Dims{node.Int("group", 1)};
  return attributes;
}

ValueId Conv(OnnxNode& node) { return node.Emit("Convolution", node.Inputs(), FilterWindow(node)); }

ValueId ConvTranspose(OnnxNode& node) {
  Attributes attributes = FilterWindow(node);
  attributes["output_padding"] = node.Ints("output_padding");
  Dims shape = node.Ints("output_shape");
  // Some exporters include the batch and the channels.
  if (shape.size() > 2 && std::ssize(shape) == node.Type(node.Input(0)).rank()) {
    shape.erase(shape.begin(), shape.begin() + 2);
  }
  attributes["output_shape"] = shape;
  return node.Emit("ConvolutionBackwardData", node.Inputs(), std::move(attributes));
}

ValueId Pool(OnnxNode& node, const std::string& mode) {
  Attributes attributes = Window(node);
  attributes["mode"] = mode;
  attributes["window"] = node.Ints("kernel_shape");
  attributes["ceil_mode"] = Dims{node.Int("ceil_mode", 0)};
  return node.Emit("Pooling", node.Inputs(), std::move(attributes));
}

ValueId MaxPool(OnnxNode& node) {
  node.Ignore("storage_order");  // It concerns only the indices.
  return Pool(node, "MAX");
}

ValueId AveragePool(OnnxNode& node) {
  return Pool(node, node.Int("count_include_pad", 0) != 0 ? "AVERAGE_WITH_PADDING" : "AVERAGE");
}

ValueId GlobalPool(OnnxNode& node, const std::string& mode) {
  const Dims axes = Range(2, node.Type(node.Input(0)).rank());
  return node.Emit("Reduce", node.Inputs(), {{"mode", mode}, {"axes", axes}});
}

// ---- Arithmetic ----

ValueId Reduce(OnnxNode& node, const std::string& mode) {
  const ValueId input = node.Input(0);
  Dims axes = node.IntsFromAttributeOrInput("axes", 1).value_or(Dims());
  if (node.Int("noop_with_empty_axes", 0) == 0 && axes.empty()) {
    axes = Range(0, node.Type(input).rank());
  }
  const ValueId reduced = node.Emit("Reduce", {input}, {{"mode", mode}, {"axes", axes}});
  return node.Int("keepdims", 1) != 0 ? reduced : node.Emit("Squeeze", {reduced}, {{"axes", axes}});
}

ValueId Gemm(OnnxNode& node) {
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const ValueId input = node.Input(index);
    if (node.Type(input).rank() != 2) {
      return node.Fail(InvalidArgument("expected a matrix, got ", node.Type(input)));
    }
    if (node.Int(transposed, 0) == 0) return input;
    return node.Emit("Transpose", {input}, {{"permutation", Dims{1, 0}}});
  };
  const auto scaled = [&](ValueId value, double factor) {
    if (factor == 1) return value;
    return node.Elemwise("MUL", {value, node.EmitScalar(factor, node.Type(value).data_type)});
  };
  const double alpha = node.Float("alpha", 1), beta = node.Float("beta", 1);
  const ValueId product =
      scaled(node.Emit("MatMul", {matrix(0, "transA"), matrix(1, "transB")}), alpha);
  if (!node.HasInput(2) || beta == 0) return product;
  return node.Elemwise("ADD", {product, scaled(node.Input(2), beta)});
}

ValueId MatMul(OnnxNode& node) {
  ValueId left = node.Input(0), right = node.Input(1);
  Dims added_axes;
  if (node.Type(left).rank() == 1) {
    left = node.Emit("Unsqueeze", {left}, {{"axes", Dims{0}}});
    added_axes.push_back(-2);
  }
  if (node.Type(right).rank() == 1) {
    right = node.Emit("Unsqueeze", {right}, {{"axes", Dims{1}}});
    added_axes.push_back(-1);
  }
  const ValueId product = node.Emit("MatMul", {left, right});
  return added_axes.empty() ? product : node.Emit("Squeeze", {product}, {{"axes", added_axes}});
}

ValueId Clip(OnnxNode& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const ValueId input = node.Input(0);
  Floats bounds = {node.Float("min", -kInfinity), node.Float("max", kInfinity)};
  bool constant_bounds = true;
  for (size_t i : {1, 2}) {
    if (!node.HasInput(i)) continue;
    const std::optional<Tensor> bound = node.Constant(node.Input(i));
    const bool scalar = bound && bound->type() == TensorType{DataType::kFloat32, {}};
    if (scalar) bounds[i - 1] = bound->values<float>()[0];
    constant_bounds &= scalar;
  }
  if (constant_bounds) {
    return node.Emit("Elemwise", {input}, {{"mode", "CLAMP"}, {"parameters", bounds}});
  }
  const ValueId raised = node.HasInput(1) ? node.Elemwise("MAX", {input, node.Input(1)}) : input;
  return node.HasInput(2) ? node.Elemwise("MIN", {raised, node.Input(2)}) : raised;
}

ValueId Softmax(OnnxNode& node) {
  const ValueId input = node.Input(0);
  if (node.opset() >= 13)
    return node.Emit("Softmax", {input}, {{"axis", Dims{node.Int("axis", -1)}}});
  // Earlier opsets normalize over the axis and all after it.
  const int64_t axis = node.Int("axis", 1);
  if (axis == -1 || axis == node.Type(input).rank() - 1) return node.Emit("Softmax", {input});
  const ValueId rows = node.Emit("Flatten", {input}, {{"axis", Dims{axis}}});
  return node.Emit("Reshape", {node.Emit("Softmax", {rows}), node.Emit("Shape", {input})},
                   {{"allow_zero", Dims{1}}});
}

ValueId BatchNormalization(OnnxNode& node) {
  node.Ignore("momentum");
  if (node.Int("training_mode", 0) != 0 || node.Int("spatial", 1) != 1) {
    return node.Fail(Unimplemented("only inference with statistics per channel is supported"));
  }
  return node.Emit("BatchNormalization", node.Inputs(),
                   {{"epsilon", Floats{node.Float("epsilon", 1e-5F)}}});
}

ValueId Dropout(OnnxNode& node) {
  node.Ignore("ratio");
  node.Ignore("seed");
  if (node.HasInput(2)) {
    const std::optional<Tensor> training = node.Constant(node.Input(2));
    if (!training || training->bytes() != std::string(1, 0)) {
      return node.Fail(Unimplemented("training_mode must be constant and false"));
    }
  }
  return node.Emit("Identity", {node.Input(0)});
}

// ---- Shapes and constants ----

ValueId Constant(OnnxNode& node) {
  if (auto tensor = node.Take<Tensor>("value")) return node.EmitConstant(*tensor);
  if (auto ints = node.Take<Dims>("value_ints")) return node.EmitConstant(Tensor::FromInts(*ints));
  if (auto floats = node.Take<Floats>("value_floats")) {
    return node.EmitConstant(
        *Tensor::FromDoubles({DataType::kFloat32, {std::ssize(*floats)}}, *floats));
  }
  if (node.HasAttribute("value_int")) {
    return node.EmitConstant(Tensor::FromInts({node.Int("value_int", 0)}).Reshaped({}));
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
  return node.Emit("Gather", {shape, node.EmitConstant(Tensor::FromInts(axes))});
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

}  // namespace

Lowering FindLowering(std::string_view op_type) {
  static constexpr std::pair<std::string_view, Lowering> kLowerings[] = {
      {"Add", [](OnnxNode& node) { return node.Elemwise("ADD", node.Inputs()); }},
      {"AveragePool", AveragePool},
      {"BatchNormalization", BatchNormalization},
      {"Clip", Clip},
      {"Concat", [](OnnxNode& node) { return AlongAxis(node, "Concat", 1); }},
      {"Constant", Constant},
      {"Conv", Conv},
      {"ConvTranspose", ConvTranspose},
      {"Div", [](OnnxNode& node) { return node.Elemwise("TRUE_DIV", node.Inputs()); }},
      {"Dropout", Dropout},
      {"Flatten", [](OnnxNode& node) { return AlongAxis(node, "Flatten", 1); }},
      {"Gather", [](OnnxNode& node) { return AlongAxis(node, "Gather", 0); }},
      {"Gemm", Gemm},
      {"GlobalAveragePool", [](OnnxNode& node) { return GlobalPool(node, "MEAN"); }},
      {"GlobalMaxPool", [](OnnxNode& node) { return GlobalPool(node, "MAX"); }},
      {"HardSwish", [](OnnxNode& node) { return node.Elemwise("H_SWISH", node.Inputs()); }},
      {"Identity", [](OnnxNode& node) { return node.Emit("Identity", node.Inputs()); }},
      {"MatMul", MatMul},
      {"MaxPool", MaxPool},
      {"Mul", [](OnnxNode& node) { return node.Elemwise("MUL", node.Inputs()); }},
      {"ReduceMax", [](OnnxNode& node) { return Reduce(node, "MAX"); }},
      {"ReduceMean", [](OnnxNode& node) { return Reduce(node, "MEAN"); }},
      {"ReduceSum", [](OnnxNode& node) { return Reduce(node, "SUM"); }},
      {"Relu", [](OnnxNode& node) { return node.Elemwise("RELU", node.Inputs()); }},
      {"Reshape", Reshape},
      {"Shape", Shape},
      {"Sigmoid", [](OnnxNode& node) { return node.Elemwise("SIGMOID", node.Inputs()); }},
      {"Softmax", Softmax},
      {"Squeeze", Squeeze},
      {"Sub", [](OnnxNode& node) { return node.Elemwise("SUB", node.Inputs()); }},
      {"Transpose", Transpose},
      {"Unsqueeze", Unsqueeze},
  };
  for (const auto& [name, lowering] : kLowerings) {
    if (name == op_type) return lowering;
  }
  return nullptr;
}

}  // namespace quern::onnx_import
