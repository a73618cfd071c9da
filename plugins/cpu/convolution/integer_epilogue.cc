#include "plugins/cpu/convolution/integer_epilogue.h"

#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

bool IsOneBlock(const sdk::Image& image) {
  const int64_t row = image.width * image.pixel_stride;
  return image.IsChannelsLast() && image.width > 1 &&
         (image.height == 1 || image.row_stride == row) &&
         (image.batch == 1 || image.batch_stride == image.height * row);
}

}  // namespace

IntegerEpilogue::IntegerEpilogue(const Problem& problem, const Layer& layer)
    : layer_(layer),
      output_bytes_(sdk::ElementBytes(problem.output().data_type)),
      is_one_block_(IsOneBlock(layer.output)) {
  if (layer_.output.blocked) requantize_.emplace(problem, layer_);
}

void IntegerEpilogue::Store(const Call& call, int64_t first, int64_t count, sdk::Range channels,
                            int32_t* sums, int64_t stride) const {
  const auto finish = [&](int64_t done, int64_t pixels, int64_t offset) {
    const Rows results{call.tensor<std::byte>(layer_.output_index) + offset * output_bytes_,
                       layer_.output.pixel_stride * output_bytes_, output_bytes_};
    layer_.tail.Apply(call, {first + done, first + done + pixels}, channels,
                      Rows::Of(sums + done * stride, stride), results);
  };
  if (!layer_.tail.empty() && is_one_block_)
    return finish(0, count, first * layer_.output.pixel_stride + channels.begin);
  PixelCursor pixel(layer_.output, first);
  for (int64_t i = 0; i < count; ++i, pixel.Advance()) {
    const int32_t* own = sums + i * stride;
    const int64_t offset = layer_.output.Offset(pixel.n, pixel.y, pixel.x, channels.begin);
    if (requantize_) {
      Requantize(call, pixel.n, pixel.y, pixel.x, channels, own);
    } else if (!layer_.tail.empty()) {
      finish(i, 1, offset);
    } else {
      int32_t* output = call.tensor<int32_t>(layer_.output_index) + offset;
      for (int64_t k = 0, step = layer_.output.channel_stride; k < channels.size(); ++k)
        output[k * step] = own[k];
    }
  }
}

void IntegerEpilogue::Requantize(const Call& call, int64_t n, int64_t y, int64_t x,
                                 sdk::Range channels, const int32_t* sums) const {
  const int32_t* bias = call.tensor<int32_t>(layer_.epilogue.bias);
  const int8_t* z = call.tensor<int8_t>(layer_.epilogue.addend);
  const int64_t bias_pixel = layer_.bias.Offset(n, y, x), z_pixel = layer_.addend.Offset(n, y, x);
  int8_t* output = call.tensor<int8_t>(layer_.output_index) + layer_.output.Offset(n, y, x);
  for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
    output[layer_.output.ChannelOffset(channel)] =
        (*requantize_)(*sums++, bias ? bias[bias_pixel + layer_.bias.ChannelOffset(channel)] : 0,
                       z ? z[z_pixel + layer_.addend.ChannelOffset(channel)] : 0);
  }
}

}  // namespace quern::cpu
