#include "plugins/cuda/cudnn/layer.h"

#include <cmath>

namespace quern::cuda {
namespace {

Layer::Shape ShapeOf(const sdk::Image& image) {
  return {image.batch, image.channels, image.height, image.width};
}

// The window takes `steps` over `extent`. Several paddings give that many, and the symmetric one
// has the most engines. Negative if there is none.
int64_t PadAfter(const sdk::WindowAxis& axis, int64_t extent, int64_t steps) {
  const int64_t least = axis.Position(steps - 1, axis.taps - 1) + 1 - extent;
  return std::clamp(axis.pad_begin, least, least + axis.stride - 1);
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const Layer& layer)
      : layer_(layer),
        type_(layer.type == QUERN_FLOAT16 ? CUDNN_DATA_HALF
              : layer.type == QUERN_INT8  ? CUDNN_DATA_INT8
                                          : CUDNN_DATA_FLOAT),
        sum_type_(layer.type == QUERN_INT8 ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT),
        operations_left_(1 + int{layer.has_addend} + int{layer.has_bias} + int{layer.has_relu} +
                         int{layer.copies_sums}) {}

  // In the order that cuDNN's precompiled fused engines match.
  std::vector<Descriptor> Build() && {
    AddConvolution();
    if (layer_.has_addend) AddSum(Tensor(Layer::kAddend, layer_.output, type_));
    if (layer_.has_bias) AddSum(Tensor(Layer::kBias, {1, layer_.output[1], 1, 1}, type_));
    if (layer_.has_relu) AddPointwise(Function(CUDNN_POINTWISE_RELU_FWD)).Finalize();
    if (layer_.copies_sums) AddPointwise(Function(CUDNN_POINTWISE_IDENTITY)).Finalize();
    return std::move(operations_);
  }

 private:
  Descriptor Tensor(int64_t id, const Layer::Shape& shape, cudnnDataType_t type) const {
    const auto [n, c, h, w] = shape;
    return DescribeTensor(id, type, shape,
                          layer_.channels_last ? Layer::Shape{h * w * c, 1, w * c, c}
                                               : Layer::Shape{c * h * w, h * w, w, 1})
        .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, id >= Layer::kFirstVirtual)
        .Finalize();
  }

  // Between operations, results stay in the type that they are computed in.
  const Descriptor& NextResult() {
    --operations_left_;
    return results_.emplace_back(
        operations_left_ == 0
            ? Tensor(Layer::kOutput, layer_.output, type_ == CUDNN_DATA_INT8 ? sum_type_ : type_)
            : Tensor(Layer::kFirstVirtual + operations_left_, layer_.output, sum_type_));
  }

  Descriptor Window() const {
    return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, sum_type_)
        .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
        .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2})
        .SetAll<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, layer_.pads_before)
        .SetAll<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, layer_.pads_after)
        .SetAll<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS, layer_.dilations)
        .SetAll<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, layer_.strides)
        .Finalize();
  }

  void AddConvolution() {
    const Descriptor input = Tensor(Layer::kInput, layer_.input, type_);
    const Descriptor filter = Tensor(Layer::kFilter, layer_.filter, type_);
    if (layer_.transposed) {
      operations_.emplace_back(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, {input})
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, {filter})
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, {NextResult()})
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, {Window()})
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1.0F)
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0.0F)
          .Finalize();
    } else {
      operations_.emplace_back(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {input})
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {filter})
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {NextResult()})
          .Link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {Window()})
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
          .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F)
          .Finalize();
    }
  }

  Descriptor Function(cudnnPointwiseMode_t mode) const {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .Set(CUDNN_ATTR_POINTWISE_MODE, mode)
        .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, sum_type_);
  }

  // Not yet finalized.
  Descriptor& AddPointwise(Descriptor function) {
    const Descriptor previous = results_.back();
    return operations_.emplace_back(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        .Link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function.Finalize()})
        .Link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {previous})
        .Link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {NextResult()});
  }

  void AddSum(const Descriptor& term) {
    AddPointwise(Function(CUDNN_POINTWISE_ADD))
        .Link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {term})
        .Finalize();
  }

  const Layer& layer_;
  const cudnnDataType_t type_, sum_type_;
  int operations_left_;
  std::vector<Descriptor> operations_, results_;
};

}  // namespace

std::optional<Layer> Layer::Plain(const sdk::Convolution& c, QuernDataType type) {
  const sdk::Image &wide = c.transposed ? c.output : c.input,
                   &narrow = c.transposed ? c.input : c.output;
  const auto& [y, x] = c.window;
  const Layer layer{.type = type,
                    .transposed = c.transposed,
                    .channels_last = (c.output.channels > 1 ? c.output : c.input).IsChannelsLast(),
                    .input = ShapeOf(c.input),
                    .filter = ShapeOf(c.filter),
                    .output = ShapeOf(c.output),
                    .strides = {y.stride, x.stride},
                    .dilations = {y.dilation, x.dilation},
                    .pads_before = {y.pad_begin, x.pad_begin},
                    .pads_after = {PadAfter(y, wide.height, narrow.height),
                                   PadAfter(x, wide.width, narrow.width)}};
  const bool expressible =
      std::min({y.pad_begin, x.pad_begin, layer.pads_after[0], layer.pads_after[1]}) >= 0 &&
      std::ranges::min(layer.input) > 0;
  return expressible ? std::optional(layer) : std::nullopt;
}

std::optional<Layer> Layer::With(const sdk::Epilogue& epilogue) const {
  Layer fused = *this;
  fused.has_addend = epilogue.addend >= 0;
  fused.has_bias = true;
  fused.has_relu = !epilogue.clamp.IsIdentity();
  const bool expressible =
      !fused.has_relu || (epilogue.clamp.low == 0 && std::isinf(epilogue.clamp.high));
  const bool adds_something = fused.has_addend || epilogue.bias >= 0 || fused.has_relu;
  return adds_something && expressible ? std::optional(fused) : std::nullopt;
}

std::vector<Descriptor> Layer::Operations() const { return GraphBuilder(*this).Build(); }

sdk::Image Layer::Dense(sdk::Image image) const {
  // An axis of extent 1 has the stride 0, as in a problem.
  const auto stride = [](int64_t extent, int64_t step) { return extent == 1 ? 0 : step; };
  const int64_t pixel = channels_last ? image.channels : 1;
  image.channel_stride = stride(image.channels, channels_last ? 1 : image.height * image.width);
  image.pixel_stride = stride(image.width, pixel);
  image.row_stride = stride(image.height, image.width * pixel);
  image.batch_stride = stride(image.batch, image.height * image.width * image.channels);
  return image;
}

}  // namespace quern::cuda
