// The layers of convolutional networks.
#include "graph/mge/layouts.h"
#include "graph/mge/lowerings.h"

namespace quern::mge {
namespace {

// Padding is the same on both sides.
Attributes WindowOf(const auto& parameters) {
  const int64_t pad_h = parameters.pad_h(), pad_w = parameters.pad_w();
  Attributes window = {{"pads", Dims{pad_h, pad_w, pad_h, pad_w}},
                       {"strides", Dims{parameters.stride_h(), parameters.stride_w()}}};
  if constexpr (requires { parameters.dilation_h(); })
    window["dilations"] = Dims{parameters.dilation_h(), parameters.dilation_w()};
  return window;
}

// What the three kinds of convolution share.
struct ConvolutionLayer {
  ConvolutionLayer(MgeNode& node, const auto& parameters, size_t filter_input)
      : layout(node, parameters.format()),
        filter(layout.PlainFilter(node.Input(filter_input), parameters.grouped() != 0)),
        attributes(WindowOf(parameters)) {
    attributes["groups"] = Dims{filter.groups};
    attributes["mode"] =
        node.Choose("mode", parameters.flip(), {"CROSS_CORRELATION", "CONVOLUTION"});
    attributes["compute_mode"] =
        node.Choose("compute mode", parameters.compute_mode(), {"DEFAULT", "FLOAT32"});
  }

  ImageLayout layout;
  ImageLayout::Filter filter;
  Attributes attributes;
};

Expression Convolution(MgeNode& node, const format::Convolution& parameters) {
  const ConvolutionLayer layer(node, parameters, /*filter_input=*/1);
  const Expression image = layer.layout.ToPlain(node.Input(0));
  return layer.layout.FromPlain(
      node.AsOutputType(image.Emit("Convolution", {layer.filter.weights}, layer.attributes)));
}

Expression Deconvolution(MgeNode& node, const format::Convolution& parameters) {
  ConvolutionLayer layer(node, parameters, /*filter_input=*/0);
  if (!layer.layout.is_nchw()) return node.Refuse(Unimplemented("its format must be NCHW"));
  // A third input has the wanted shape, which may add less than a stride to each axis.
  const bool is_cropped = node.input_count() > 2;
  if (is_cropped) {
    layer.attributes["output_padding"] =
        Dims{int64_t{parameters.stride_h()} - 1, int64_t{parameters.stride_w()} - 1};
  }
  const Expression whole = node.AsOutputType(
      node.Input(1).Emit("ConvolutionBackwardData", {layer.filter.weights}, layer.attributes));
  if (!is_cropped) return whole;
  return whole.Emit("Slice",
                    {whole.List({0, 0}), node.Input(2).Extents({2, 3}), whole.List({2, 3})});
}

// Adds a bias to sums of its own type. Quantized ones add as the integers that they are.
Expression AddToSums(Expression sums, Expression bias) {
  if (!sums.data_type().quantized()) return sums + bias;
  return (sums.Emit("Reinterpret") + bias.Emit("Reinterpret"))
      .Emit("Reinterpret", {}, {{"scale", Floats{bias.data_type().scale()}}});
}

// activation(convolution + bias + z), where only the sum and the bias are added as integers.
Expression ConvBias(MgeNode& node, const format::ConvBias& parameters) {
  const ConvolutionLayer layer(node, parameters, /*filter_input=*/1);
  const auto image = [&](size_t input) { return layer.layout.ToPlain(node.Input(input)); };
  std::vector<ValueId> weights = {layer.filter.weights};
  std::optional<Expression> bias = node.input_count() > 2 ? std::optional(image(2)) : std::nullopt;
  if (const int64_t channels = layer.filter.weights.KnownExtent(0);
      bias && bias->type().shape == Dims{1, channels, 1, 1}) {
    weights.push_back(node.Reshape(*bias, {channels}));
    bias.reset();
  }
  Expression result = image(0).Emit("Convolution", weights, layer.attributes);
  if (bias) result = AddToSums(result, *bias);
  if (node.input_count() > 3) result = Dequantized(result) + Dequantized(image(3));
  const std::string activation = node.Choose("activation", parameters.activation(),
                                             {"IDENTITY", "RELU", "SIGMOID", "H_SWISH"});
  if (activation != "IDENTITY") result = Dequantized(result).Apply(activation);
  return layer.layout.FromPlain(node.AsOutputType(result));
}

Expression BatchConvBias(MgeNode& node, const format::BatchConvBias& parameters) {
  if (parameters.flip() != 0 || parameters.grouped() != 0)
    return node.Refuse(Unimplemented("its filters must be neither flipped nor grouped"));
  Attributes attributes = WindowOf(parameters);
  attributes["format"] = node.Choose("format", parameters.format(), {"NCHW", "NHWC", "", "NCHW4"});
  attributes["activation"] =
      node.Choose("activation", parameters.activation(), {"IDENTITY", "RELU", "", "H_SWISH"});
  if (const DataType type = node.operation().output_type.value_or(DataType()); type.quantized()) {
    attributes["output_scale"] = Floats{type.scale()};
    attributes["rounding"] = "TIES_AWAY";
  }
  const std::vector<Expression> inputs = node.Inputs();
  return node.AsOutputType(
      inputs[0].Emit("BatchConvBias", {inputs.begin() + 1, inputs.end()}, attributes));
}

std::string PoolingMode(MgeNode& node, uint32_t number) {
  return node.Choose("mode", number, {"MAX", "AVERAGE_WITH_PADDING", "AVERAGE"});
}

Expression Pooling(MgeNode& node, const format::Pooling& parameters) {
  const ImageLayout layout(node, parameters.format());
  Attributes attributes = WindowOf(parameters);
  attributes["mode"] = PoolingMode(node, parameters.mode());
  attributes["window"] = Dims{parameters.window_h(), parameters.window_w()};
  const auto pool = [&](Expression x) { return x.Emit("Pooling", {}, attributes); };
  const Expression image = layout.ToPlain(node.Input(0));
  return layout.FromPlain(attributes.Text("mode") == "MAX" ? pool(image)
                                                           : OnStoredValues(image, pool));
}

// The windows follow from the image's size, which only a request gives, so they are gathered.
Expression PoolAxisTo(Expression x, int64_t axis, Expression count, const std::string& mode) {
  const Expression stride = x.Extent(axis) / count, window = x.Extent(axis) - (count - 1) * stride;
  const Expression places = (count.Iota() * stride).Unsqueeze({1}) + window.Iota();
  return x.Gather(places, axis).Reduce(mode, {axis + 1}).Squeeze({axis + 1});
}

Expression AdaptivePooling(MgeNode& node, const format::AdaptivePooling& parameters) {
  const ImageLayout layout(node, parameters.format());
  const std::string mode = PoolingMode(node, parameters.mode()) == "MAX" ? "MAX" : "MEAN";
  const Expression size = node.InputAsList(1), height = size.Part(0, 0, 1),
                   width = size.Part(0, 1, 2);
  const auto pool = [&](Expression x) {
    if (height.KnownValue() == 1 && width.KnownValue() == 1) return x.Reduce(mode, {2, 3});
    return PoolAxisTo(PoolAxisTo(x, 2, height, mode), 3, width, mode);
  };
  return layout.FromPlain(OnStoredValues(layout.ToPlain(node.Input(0)), pool));
}

Expression Resize(MgeNode& node, const format::Resize& parameters) {
  const ImageLayout layout(node, parameters.format());
  const std::string mode = node.Choose("mode", parameters.mode(), {"NEAREST", "LINEAR"});
  const auto resize = [&](Expression x) {
    return x.Emit("Resize", {node.InputAsList(1)},
                  {{"mode", mode},
                   {"axes", Dims{2, 3}},
                   {"coordinates", mode == "NEAREST" ? "ASYMMETRIC" : "HALF_PIXEL"},
                   {"rounding", "FLOOR"}});
  };
  const Expression image = layout.ToPlain(node.Input(0));
  return layout.FromPlain(mode == "NEAREST" ? resize(image) : OnStoredValues(image, resize));
}

Results BatchNorm(MgeNode& node, const format::BatchNorm& parameters) {
  constexpr uint32_t kByChannel = 2, kInference = 1;
  if (parameters.phase() != kInference)
    return {node.Fail(Unimplemented("it was traced while training; call eval() on the network"))};
  if (parameters.layout() != kByChannel)
    return {node.Fail(Unimplemented("it must have one mean for each channel of [N, C, H, W]"))};
  const Expression x = node.Input(0);
  std::vector<ValueId> weights;
  for (size_t i : {1, 2, 3, 4}) weights.push_back(node.Reshape(node.Input(i), {-1}));
  // The weights of a float16 network's normalizations stay float32.
  const Expression y =
      x.To(node.Input(1).data_type())
          .Emit("BatchNormalization", weights, {{"epsilon", Floats{parameters.epsilon()}}});
  return {kTrainingOutput, kTrainingOutput, kTrainingOutput, y.To(x.data_type())};
}

Results LayerNorm(MgeNode& node, const format::LayerNorm& parameters) {
  const Expression x = node.Input(0);
  if (parameters.normalized_axes() < 1 ||
      std::cmp_greater(parameters.normalized_axes(), x.rank())) {
    return {node.Fail(
        InvalidArgument("cannot normalize ", parameters.normalized_axes(), " axes of ", x.type()))};
  }
  std::vector<ValueId> weights;
  if (parameters.affine()) weights = {node.Input(1).Flat(), node.Input(2).Flat()};
  const auto normalize = [&](Expression rows) {
    return rows.Emit("LayerNormalization", weights, {{"epsilon", Floats{parameters.epsilon()}}});
  };
  const int64_t first = x.rank() - static_cast<int64_t>(parameters.normalized_axes());
  const Expression y =
      first == x.rank() - 1
          ? normalize(x)
          : normalize(x.Reshape({x.Size(0, first), x.Size(first, x.rank())})).Reshape({x.Shape()});
  return {y, kTrainingOutput, kTrainingOutput};
}

// Only the one that pads a picture's few channels into a block of NCHW4.
Expression RelayoutFormat(MgeNode& node, const format::RelayoutFormat& parameters) {
  constexpr uint32_t kFewChannelsToNchw4 = 22;
  constexpr int64_t kLanes = 4;
  if (parameters.mode() != kFewChannelsToNchw4)
    return node.Refuse(Unimplemented("Quern does not support its mode number ", parameters.mode()));
  const Expression image = node.Input(0);
  const int64_t channels = image.KnownExtent(1);
  if (channels < 1 || channels > kLanes)
    return node.Refuse(InvalidArgument("expected 1 to 4 channels, got ", image.type()));
  return ImageLayout::Blocked(node, kLanes).FromPlain(Padded(image, 1, 0, kLanes - channels, 0));
}

}  // namespace

void AddLayers(LoweringTable& table) {
  table["ConvolutionV2"] = {WithParameters(Convolution)};
  table["ConvolutionBackwardDataV2"] = {WithParameters(Deconvolution)};
  table["ConvBiasForwardV4"] = {WithParameters(ConvBias)};
  table["BatchConvBiasForwardV1"] = {WithParameters(BatchConvBias)};
  table["PoolingV1"] = {WithParameters(Pooling)};
  table["AdaptivePoolingV1"] = {WithParameters(AdaptivePooling)};
  table["ResizeV2"] = {WithParameters(Resize)};
  table["BatchNormV1"] = {WithParameters(BatchNorm), FixedCount<4>};
  table["LayerNorm"] = {WithParameters(LayerNorm), FixedCount<3>};
  table["RelayoutFormatV1"] = {WithParameters(RelayoutFormat)};
}

}  // namespace quern::mge
