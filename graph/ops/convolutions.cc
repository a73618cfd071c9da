// Convolution, its adjoint, and pooling.
#include <algorithm>

#include "graph/ops/convolution_types.h"
#include "graph/ops/families.h"
#include "graph/ops/window.h"

namespace quern::ops {
namespace {

Dims Spatial(const TensorType& type) { return {type.shape.begin() + 2, type.shape.end()}; }

TensorType Image(DataType data_type, int64_t batch, int64_t channels, Dims spatial) {
  spatial.insert(spatial.begin(), {batch, channels});
  return {data_type, std::move(spatial)};
}

absl::Status CheckImage(const TensorType& input) {
  if (input.rank() >= 3) return absl::OkStatus();
  return InvalidArgument("expected an input of shape [N, C, spatial...], got ", input);
}

// Returns the number of groups, which divide the filter's first axis.
absl::StatusOr<int64_t> CheckFilter(const Inference& node) {
  const TensorType &input = node.input(0), &filter = node.input(1);
  ABSL_RETURN_IF_ERROR(CheckImage(input));
  if (filter.rank() != input.rank() || !IsStatic(filter.shape) || filter.elements() == 0) {
    return InvalidArgument("expected a filter of rank ", input.rank(),
                           " with fixed, positive extents, got ", filter);
  }
  const int64_t groups = node.attributes.Int("groups");
  if (groups < 1 || filter.shape[0] % groups != 0) {
    return InvalidArgument("filter ", filter, " does not divide into ", groups, " groups");
  }
  return groups;
}

absl::Status CheckChannels(const Inference& node, int64_t input_channels, int64_t output_channels) {
  if (!Compatible(node.input(0).shape[1], input_channels)) {
    return InvalidArgument("filter expects ", input_channels, " channels, input has ",
                           node.input(0).shape[1]);
  }
  if (node.inputs.size() > 2 && !Compatible(node.input(2).shape, Dims{output_channels})) {
    return InvalidArgument("expected a bias of shape [", output_channels, "], got ", node.input(2));
  }
  return absl::OkStatus();
}

absl::StatusOr<DataType> ConvolvedType(const Inference& node) {
  const DataType input = node.input(0).data_type, filter = node.input(1).data_type;
  if (IsFloat(input)) return CommonFloatType(node);
  ABSL_ASSIGN_OR_RETURN(const DataType sum, IntegerSumType(input, filter));
  if (node.inputs.size() > 2) {
    ABSL_RETURN_IF_ERROR(CheckIntegerBias(node.input(2).data_type, sum));
  }
  return sum;
}

// Kernels see [N, C, ...] alone. Other formats become views of it, or for NCHW4 a copy each way.
std::vector<ValueId> ExpandFormat(NodeEmitter& emitter, std::string_view op,
                                  std::vector<ValueId> inputs, Attributes attributes) {
  const std::string format = attributes.Text("format");
  if (format == "NCHW") return {};
  attributes.erase("format");
  for (size_t i = 0; i < std::min<size_t>(inputs.size(), 2); ++i) {
    const TensorType type = emitter.Type(inputs[i]);
    if (format == "NCHW4") {
      if (type.rank() != 5 || type.shape[4] != 4 || ElementBytes(type.data_type) != 1) {
        return {emitter.Fail(
            InvalidArgument("expected an 8-bit NCHW4 tensor, [N, C/4, H, W, 4], got ", type))};
      }
      const ValueId pixels = emitter.Emit("Copy", {emitter.Transpose(inputs[i], {0, 2, 3, 1, 4})});
      inputs[i] = emitter.Reshape(pixels, {0, 0, 0, -1});
    }
    inputs[i] = ToChannelsFirst(emitter, inputs[i], 1);
  }
  const ValueId planar = emitter.Emit(op, std::move(inputs), std::move(attributes));
  const ValueId pixels = emitter.Transpose(planar, ChannelsLast(emitter.Type(planar).rank()));
  if (format == "NHWC") return {pixels};
  return {emitter.Transpose(emitter.Reshape(pixels, {0, 0, 0, -1, 4}), {0, 3, 1, 2, 4})};
}

absl::StatusOr<TensorType> InferConvolution(Inference node) {
  const TensorType &input = node.input(0), &filter = node.input(1);
  ABSL_ASSIGN_OR_RETURN(const DataType type, ConvolvedType(node));
  ABSL_ASSIGN_OR_RETURN(const int64_t groups, CheckFilter(node));
  ABSL_RETURN_IF_ERROR(CheckChannels(node, filter.shape[1] * groups, filter.shape[0]));
  ABSL_ASSIGN_OR_RETURN(Dims spatial, SlideWindow(node.attributes, Spatial(input), Spatial(filter),
                                                  /*ceil_mode=*/false));
  return Image(type, input.shape[0], filter.shape[0], std::move(spatial));
}

absl::StatusOr<TensorType> InferBackwardData(Inference node) {
  const TensorType &input = node.input(0), &filter = node.input(1);
  ABSL_ASSIGN_OR_RETURN(const DataType type, ConvolvedType(node));
  ABSL_ASSIGN_OR_RETURN(const int64_t groups, CheckFilter(node));
  ABSL_RETURN_IF_ERROR(CheckChannels(node, filter.shape[0], filter.shape[1] * groups));
  ABSL_ASSIGN_OR_RETURN(Dims spatial,
                        SpreadWindow(node.attributes, Spatial(input), Spatial(filter)));
  return Image(type, input.shape[0], filter.shape[1] * groups, std::move(spatial));
}

// Each element of `image` meets one slice of the filter's first axis.
double FilterFlops(const TensorType& image, const TensorType& filter) {
  const int64_t slice = filter.elements() / filter.shape[0];
  return 2.0 * static_cast<double>(image.elements()) * static_cast<double>(slice);
}

absl::StatusOr<TensorType> InferPooling(Inference node) {
  const TensorType& input = node.input(0);
  const bool picks_bytes = ElementBytes(input.data_type) == 1 &&
                           input.data_type != DataType::kBool &&
                           node.attributes.Text("mode") == "MAX";
  ABSL_ASSIGN_OR_RETURN(const DataType type, picks_bytes ? input.data_type : CommonFloatType(node));
  ABSL_RETURN_IF_ERROR(CheckImage(input));
  const Dims window = node.attributes.Ints("window");
  if (std::ssize(window) != input.rank() - 2) {
    return InvalidArgument("window needs ", input.rank() - 2, " values, got ", ToString(window));
  }
  ABSL_ASSIGN_OR_RETURN(Dims spatial, SlideWindow(node.attributes, Spatial(input), window,
                                                  node.attributes.Int("ceil_mode") != 0));
  return Image(type, input.shape[0], input.shape[1], std::move(spatial));
}

double PoolingFlops(NodeView node) {
  auto flops = static_cast<double>(node.output.elements());
  for (int64_t extent : node.attributes.Ints("window")) flops *= static_cast<double>(extent);
  return flops;
}

}  // namespace

void AddConvolutions(OperatorRegistry& registry) {
  const AttributeSchema groups{"groups", Dims{1}};
  const AttributeSchema mode{"mode", "CROSS_CORRELATION", {"CROSS_CORRELATION", "CONVOLUTION"}};
  // DEFAULT promises no precision, and FLOAT32 sums 16-bit floats in at least 32 bits.
  const AttributeSchema compute_mode{"compute_mode", "DEFAULT", {"DEFAULT", "FLOAT32"}};
  const AttributeSchema format{
      "format", "NCHW", {"NCHW", "NHWC", "NCHW4"}, /*only_for_expansion=*/true};
  registry.Add({
      .name = "Convolution",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = WindowAttributes({groups, mode, compute_mode, format}),
      .expand =
          [](NodeEmitter& emitter, const std::vector<ValueId>& inputs,
             const Attributes& attributes) {
            return ExpandFormat(emitter, "Convolution", inputs, attributes);
          },
      .infer = InferConvolution,
      .preferred_order = PreferredOrder::kChannelsLast,
      .takes_epilogue = true,
      .flops = [](NodeView node) { return FilterFlops(node.output, node.inputs[1]->type); },
      .float16_use = AlwaysFloat16,
  });
  registry.Add({
      .name = "ConvolutionBackwardData",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = WindowAttributes({groups,
                                      mode,
                                      compute_mode,
                                      format,
                                      {"output_padding", Dims()},
                                      {"output_shape", Dims()}}),
      .expand =
          [](NodeEmitter& emitter, const std::vector<ValueId>& inputs,
             const Attributes& attributes) {
            return ExpandFormat(emitter, "ConvolutionBackwardData", inputs, attributes);
          },
      .infer = InferBackwardData,
      .preferred_order = PreferredOrder::kChannelsLast,
      .takes_epilogue = true,
      .flops =
          [](NodeView node) { return FilterFlops(node.inputs[0]->type, node.inputs[1]->type); },
      .float16_use = AlwaysFloat16,
  });
  registry.Add({
      .name = "Pooling",
      .attributes = WindowAttributes({{"mode", "MAX", {"MAX", "AVERAGE", "AVERAGE_WITH_PADDING"}},
                                      {"window", Dims()},
                                      {"ceil_mode", Dims{0}}}),
      .infer = InferPooling,
      .preferred_order = PreferredOrder::kChannelsLast,
      .flops = PoolingFlops,
      .float16_use = Float16IfAnInputIs,
  });
}

}  // namespace quern::ops
