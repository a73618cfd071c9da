#include "plugins/sdk/convolution.h"

#include <algorithm>

#include "plugins/onednn/primitive.h"

namespace quern::onednn {
namespace {

using sdk::Dims;

Dims Shape(const sdk::Image& image) {
  return {image.batch, image.channels, image.height, image.width};
}

// Empty unless the image is dense and channels-last, which is all that the fast code takes.
Description DenseImage(const sdk::Image& image) {
  const Description dense(Shape(image), dnnl::memory::data_type::f32,
                          dnnl::memory::format_tag::nhwc);
  const Dims strides{image.batch_stride, image.channel_stride, image.row_stride,
                     image.pixel_stride};
  return Describe(Shape(image), strides, /*channels_last=*/true) == dense ? dense : Description();
}

// oneDNN orders both kinds of filter as [groups, outputs, inputs, height, width].
Description Filter(const sdk::Convolution& c, bool transposed) {
  const sdk::Image& filter = c.filter;
  Dims shape{c.groups, c.group_outputs(), c.group_inputs(), filter.height, filter.width};
  Dims strides{filter.batch / c.groups * filter.batch_stride, filter.batch_stride,
               filter.channel_stride, filter.row_stride, filter.pixel_stride};
  if (transposed) std::swap(strides[1], strides[2]);
  if (c.groups == 1) {
    shape.erase(shape.begin());
    strides.erase(strides.begin());
  }
  return Describe(shape, strides, /*channels_last=*/false);
}

// The padding after the last window, given how many there are.
int64_t EndPadding(const sdk::WindowAxis& axis, int64_t windows, int64_t extent) {
  return axis.Position(windows - 1, axis.taps - 1) + 1 - extent;
}

std::string Objection(const sdk::Convolution& c, bool transposed, const Dims& end_padding) {
  if (c.flipped) return "needs cross-correlation";
  // oneDNN 3.13 reads past the end of the residual when the stride does not divide the width.
  if (transposed && c.epilogue.addend >= 0) return "cannot add a residual";
  if (DenseImage(c.input).is_zero() || DenseImage(c.output).is_zero() ||
      (c.epilogue.addend >= 0 && DenseImage(c.addend).is_zero())) {
    return "needs dense, channels-last images";
  }
  const sdk::WindowAxis axes[] = {c.window.y, c.window.x};
  for (size_t i : {0, 1}) {
    const int64_t reach = (axes[i].taps - 1) * axes[i].dilation + 1;
    if (std::max({reach, axes[i].stride, axes[i].dilation}) > (1 << 12) ||
        std::max(axes[i].pad_begin, end_padding[i]) >= reach || end_padding[i] <= -axes[i].stride) {
      return "needs windows of ordinary size that all touch the image";
    }
  }
  return "";
}

template <typename Operation>
void Add(const sdk::Problem& problem, const sdk::Convolution& c, bool transposed,
         dnnl::algorithm algorithm, sdk::Candidates& candidates) {
  if (!problem.IsAll(QUERN_FLOAT32)) return;
  const auto& [y, x] = c.window;
  const Dims end_padding = transposed ? Dims{EndPadding(y, c.input.height, c.output.height),
                                             EndPadding(x, c.input.width, c.output.width)}
                                      : Dims{y.pad_end, x.pad_end};
  const Description filter = Filter(c, transposed);
  const auto describe = [=](const dnnl::primitive_attr& attributes) -> dnnl::primitive_desc {
    const Description bias =
        c.epilogue.bias < 0 ? Description() : Describe({c.output.channels}, {1}, false);
    return typename Operation::primitive_desc(
        Engine(), dnnl::prop_kind::forward_inference, algorithm, DenseImage(c.input),
        AnyLayout(filter.get_dims()), bias, DenseImage(c.output),
        {c.window.y.stride, c.window.x.stride}, {c.window.y.dilation - 1, c.window.x.dilation - 1},
        {c.window.y.pad_begin, c.window.x.pad_begin}, end_padding, attributes);
  };
  AddCandidate(problem,
               {.name = transposed ? "deconvolution" : "convolution",
                .category = QUERN_CATEGORY_DIRECT,
                .objection = Objection(c, transposed, end_padding),
                .describe = describe,
                .source = c.input_index,
                .weights = c.filter_index,
                .weights_description = filter,
                .epilogue = c.epilogue,
                .addend_description = c.epilogue.addend < 0 ? Description() : DenseImage(c.addend),
                .products = static_cast<double>(transposed ? c.input.pixels() : c.output.pixels()) *
                            static_cast<double>(problem.tensors[c.filter_index].elements())},
               candidates);
}

}  // namespace

void Convolution(const sdk::Problem& problem, sdk::Candidates& candidates) {
  if (const auto convolution = sdk::Convolution::ParseForward(problem)) {
    Add<dnnl::convolution_forward>(problem, *convolution, /*transposed=*/false,
                                   dnnl::algorithm::convolution_direct, candidates);
  }
}

void Deconvolution(const sdk::Problem& problem, sdk::Candidates& candidates) {
  if (const auto convolution = sdk::Convolution::ParseBackwardData(problem)) {
    Add<dnnl::deconvolution_forward>(problem, *convolution, /*transposed=*/true,
                                     dnnl::algorithm::deconvolution_direct, candidates);
  }
}

}  // namespace quern::onednn
