// Convolution, pooling and resizing.

#include "absl/strings/ascii.h"
#include "graph/onnx/lowerings.h"

namespace quern::onnx_import {
namespace {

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

ValueId Resize(OnnxNode& node) {
  const auto choice = [&](std::string_view name, const char* absent) {
    return absl::AsciiStrToUpper(node.Take<std::string>(name).value_or(absent));
  };
  // Opset 10 has no region input, and its own fixed rules.
  const bool old = node.opset() < 11;
  if (choice("keep_aspect_ratio_policy", "stretch") != "STRETCH") {
    return node.Fail(Unimplemented("keep_aspect_ratio_policy must be stretch"));
  }
  node.Ignore("extrapolation_value");  // It concerns only tf_crop_and_resize.
  return node.Emit(
      "Resize",
      {node.Input(0), node.Input(old                ? 1
                                 : node.HasInput(3) ? 3
                                                    : 2)},
      {{"mode", choice("mode", "nearest")},
       {"coordinates", choice("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel")},
       {"rounding", choice("nearest_mode", old ? "opset_10" : "round_prefer_floor")},
       {"cubic_coefficient", Floats{node.Float("cubic_coeff_a", -0.75)}},
       {"exclude_outside", Dims{node.Int("exclude_outside", 0)}},
       {"antialias", Dims{node.Int("antialias", 0)}},
       {"axes", node.Ints("axes")}});
}

}  // namespace

void AddImageLowerings(LoweringTable& table) {
  table["AveragePool"] = AveragePool;
  table["Conv"] = Conv;
  table["ConvTranspose"] = ConvTranspose;
  table["GlobalAveragePool"] = [](OnnxNode& node) { return GlobalPool(node, "MEAN"); };
  table["GlobalMaxPool"] = [](OnnxNode& node) { return GlobalPool(node, "MAX"); };
  table["MaxPool"] = MaxPool;
  table["Resize"] = Resize;
}

}  // namespace quern::onnx_import
