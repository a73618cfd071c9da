// What the int8 BatchConvBias algorithms share. In NCHW4 four channels make a word, so each
// sample is a product of words: output channels by pixels, over channel blocks and taps.
#pragma once

#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/tensor_core_tiles.cuh"
#include "plugins/sdk/requantization.h"

namespace quern::cuda {

inline constexpr int kTilePixels = 128;

// In words, where `channel` counts blocks of four.
inline Strides WordStrides(sdk::Image image) {
  for (int64_t* stride :
       {&image.batch_stride, &image.channel_stride, &image.row_stride, &image.pixel_stride})
    *stride /= 4;
  return Strides(image);
}

// Empty if the tiles can take it.
inline std::string DotProductRefusal(const Problem& problem, const sdk::Convolution& c) {
  const auto in_words = [&](const sdk::Image& image, int64_t index) {
    return index < 0 ||
           (problem.tensors[index].alignment >= 4 && image.lane_stride == 1 &&
            (image.batch_stride | image.channel_stride | image.row_stride | image.pixel_stride) %
                    4 ==
                0);
  };
  if (!in_words(c.input, c.input_index) || !in_words(c.output, c.output_index) ||
      !in_words(c.addend, c.epilogue.addend)) {
    return "needs each block of four channels to be an aligned word";
  }
  const sdk::Tensor& filter = problem.tensors[c.filter_index];
  bool dense = filter.alignment >= 4 && c.filter_sample_stride % 4 == 0;
  for (int64_t axis = filter.rank() - 1, stride = 1; axis > 0; stride *= filter.shape[axis--])
    dense = dense && (filter.shape[axis] == 1 || filter.strides[axis] == stride);
  if (!dense) return "needs each sample's filter to be dense";
  if (c.epilogue.bias >= 0 && (c.bias.batch_stride | c.bias.row_stride | c.bias.pixel_stride) != 0)
    return "needs the bias to be one for each channel";
  return "";
}

// `Source::Pixels(source, sample, pixel)` is the operand of one thread's pixel.
template <typename Source, typename Product = TileProduct<int, kTilePixels>>
class DotProductTile {
 public:
  static constexpr int kThreads = kTileThreads;

  static void Run(const Call& call, const sdk::Convolution& c,
                  const sdk::Requantization& requantize, const Source& source) {
    const DotProductTile tile(call, c, requantize, source);
    Launch(call,
           c.output.batch * CeilDiv(tile.channels_, kTileRows) * CeilDiv(tile.pixels_, kTilePixels),
           tile);
  }

  __device__ void operator()() const {
    int sample = static_cast<int>(blockIdx.x);
    const int first_channel = by_channel_tiles_.Split(sample) * kTileRows;
    const int first_pixel = by_pixel_tiles_.Split(sample) * kTilePixels;
    Product product;
    product.Accumulate(
        depth_,
        DenseOperand<int, int, kTileRows>(
            filter_ + sample * filter_sample_stride_ + first_channel * depth_,
            channels_ - first_channel, depth_),
        typename Source::Pixels(source_, sample, first_pixel + static_cast<int>(threadIdx.x)));
#pragma unroll
    for (int i = 0; i < Product::kRowsEach; i += 4) {
      const int channel = first_channel + Product::Row(i);
      if (channel < channels_) StoreBlock(product, i, sample, channel, first_pixel);
    }
  }

 private:
  DotProductTile(const Call& call, const sdk::Convolution& c, const sdk::Requantization& requantize,
                 const Source& source)
      : source_(source),
        filter_(call.tensor<int>(c.filter_index)),
        bias_(call.tensor<int>(c.epilogue.bias)),
        addend_(call.tensor<int>(c.epilogue.addend)),
        output_(call.tensor<int>(c.output_index)),
        bias_layout_(c.bias),
        addend_strides_(WordStrides(c.addend)),
        output_strides_(WordStrides(c.output)),
        filter_sample_stride_(static_cast<int>(c.filter_sample_stride / 4)),
        channels_(static_cast<int>(c.output.channels)),
        pixels_(static_cast<int>(c.output.height * c.output.width)),
        depth_(static_cast<int>(c.input.channels / 4 * c.window.taps())),
        by_channel_tiles_(CeilDiv(channels_, kTileRows)),
        by_pixel_tiles_(CeilDiv(pixels_, kTilePixels)),
        by_width_(c.output.width),
        requantize_(requantize) {}

  // Rows i to i + 3, which are the lanes of one word.
  __device__ __forceinline__ void StoreBlock(const Product& product, int i, int sample, int channel,
                                             int first_pixel) const {
    int bias[4];
#pragma unroll
    for (int lane = 0; lane < 4; ++lane)
      bias[lane] = bias_ != nullptr ? bias_[bias_layout_.ChannelOffset(channel + lane)] : 0;
#pragma unroll
    for (int j = 0; j < Product::kColumnsEach; ++j) {
      Position at{sample, first_pixel + Product::Column(j), 0, channel / 4};
      if (at.y >= pixels_) break;
      at.x = by_width_.Split(at.y);
      const int z = addend_ != nullptr ? addend_[addend_strides_.Offset(at)] : 0;
      uint32_t word = 0;
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        const int8_t value =
            requantize_(product.sum(i + lane, j), bias[lane], static_cast<int8_t>(z >> 8 * lane));
        word |= uint32_t{static_cast<uint8_t>(value)} << 8 * lane;
      }
      output_[output_strides_.Offset(at)] = static_cast<int>(word);
    }
  }

  Source source_;
  const int *filter_, *bias_, *addend_;
  int* output_;
  sdk::Image bias_layout_;
  Strides addend_strides_, output_strides_;
  int filter_sample_stride_, channels_, pixels_, depth_;
  Divisor by_channel_tiles_, by_pixel_tiles_, by_width_;
  sdk::Requantization requantize_;
};

}  // namespace quern::cuda
