// Convolution and pooling problems, with one or two spatial axes, in named terms. What is
// constexpr here is so for the sake of CUDA kernels, which may call only such functions.
#pragma once

#include <algorithm>
#include <optional>

#include "plugins/sdk/epilogue.h"

namespace quern::sdk {

// An [N, C, H, W] tensor. One with a single spatial axis has height 1. One of rank 5 is
// NCHW4, [N, C/4, H, W, 4].
struct Image {
  Image() = default;
  explicit Image(const Tensor& tensor);

  constexpr int64_t pixels() const { return batch * height * width; }
  constexpr bool IsChannelsLast() const { return channels == 1 || channel_stride == 1; }
  // For any channel of any format, unlike Offset.
  constexpr int64_t ChannelOffset(int64_t channel) const {
    return blocked ? (channel >> 2) * channel_stride + (channel & 3) * lane_stride
                   : channel * channel_stride;
  }
  constexpr int64_t Offset(int64_t n, int64_t y, int64_t x, int64_t channel = 0) const {
    return n * batch_stride + y * row_stride + x * pixel_stride + channel * channel_stride;
  }

  int64_t batch = 0, channels = 0, height = 0, width = 0;
  int64_t batch_stride = 0, channel_stride = 0, row_stride = 0, pixel_stride = 0;
  bool blocked = false;
  int64_t lane_stride = 0;
};

struct Range {
  int64_t begin, end;

  constexpr int64_t size() const { return end - begin; }
};

// How a window moves along one axis.
struct WindowAxis {
  int64_t taps = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  constexpr bool IsIdentity() const {
    return taps == 1 && stride == 1 && pad_begin == 0 && pad_end == 0;
  }
  // The position that a tap of the window at `step` reads.
  constexpr int64_t Position(int64_t step, int64_t tap) const {
    return step * stride - pad_begin + tap * dilation;
  }
  // The taps of the window at `step` whose positions lie in [low, high).
  constexpr Range TapsWithin(int64_t step, int64_t low, int64_t high) const {
    const auto first_reaching = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(0, position - Position(step, 0));
      return std::min(taps, dilation == 1 ? distance : CeilDiv(distance, dilation));
    };
    return {first_reaching(low), first_reaching(high)};
  }
  // The step in [0, steps) at which this tap reads this position, or -1.
  constexpr int64_t StepReading(int64_t position, int64_t tap, int64_t steps) const {
    const int64_t distance = position - Position(0, tap);
    return distance >= 0 && distance % stride == 0 && distance / stride < steps ? distance / stride
                                                                                : -1;
  }
};

struct Window {
  Window() = default;
  Window(const Operation& operation, const Dims& taps);

  constexpr int64_t taps() const { return y.taps * x.taps; }

  WindowAxis y, x;
};

// A Convolution or a ConvolutionBackwardData with its epilogue, or a BatchConvBias.
struct Convolution {
  // Each is empty for any other problem.
  static std::optional<Convolution> ParseForward(const Problem& problem);
  static std::optional<Convolution> ParseBackwardData(const Problem& problem);
  static std::optional<Convolution> ParsePerSample(const Problem& problem);
  static std::optional<Convolution> ParseAny(const Problem& problem);

  // These two read a part of a problem, and leave the operations from `epilogue.end` on to the
  // caller. An image that is neither an input nor the output has no meaningful strides.

  // A Convolution that is the operation with this index.
  static std::optional<Convolution> ParseAt(const Problem& problem, size_t index);
  // A first MatMul without epilogue, as a 1x1 filter over the left matrices' rows, if the matrices
  // are evenly spaced.
  static std::optional<Convolution> FromMatMul(const Problem& problem);

  constexpr int64_t group_inputs() const { return input.channels / groups; }
  constexpr int64_t group_outputs() const { return output.channels / groups; }
  // Within the filter, with a true convolution's flip applied.
  constexpr int64_t TapOffset(int64_t y, int64_t x) const {
    return flipped ? filter.Offset(0, window.y.taps - 1 - y, window.x.taps - 1 - x)
                   : filter.Offset(0, y, x);
  }

  // Of the first weight that this sample's output channel has.
  constexpr int64_t FilterOffset(int64_t sample, int64_t channel) const {
    if (!transposed) return sample * filter_sample_stride + channel * filter.batch_stride;
    return filter.Offset(channel / group_outputs() * group_inputs(), 0, 0,
                         channel % group_outputs());
  }
  // From there to the weight for an input channel of its group.
  constexpr int64_t FilterDepthOffset(int64_t input_channel) const {
    return transposed ? input_channel * filter.batch_stride : filter.ChannelOffset(input_channel);
  }
  // The input position along an axis that a tap joins to an output position, or -1.
  constexpr int64_t InputPosition(const WindowAxis& axis, int64_t position, int64_t tap,
                                  int64_t extent) const {
    if (transposed) return axis.StepReading(position, tap, extent);
    const int64_t source = axis.Position(position, tap);
    return source >= 0 && source < extent ? source : -1;
  }
  // Whether each output pixel comes from all the channels of that one input pixel.
  constexpr bool IsPointwise() const {
    return groups == 1 && !transposed && window.y.IsIdentity() && window.x.IsIdentity();
  }
  constexpr bool HasBiasPerChannel() const {
    return bias.batch_stride == 0 && bias.row_stride == 0 && bias.pixel_stride == 0 &&
           (output.channels == 1 || bias.channel_stride == 1);
  }

  // The last two are broadcast to the output.
  Image input, filter, output, bias, addend;
  int64_t input_index, filter_index, output_index;
  Window window;
  int64_t groups;
  bool flipped;
  Epilogue epilogue;
  int64_t workers;
  bool transposed = false;
  // For BatchConvBias, whose z is the addend.
  bool per_sample = false;
  int64_t filter_sample_stride = 0;
  bool hard_swish = false;
};

struct Pooling {
  enum class Mode { kMax, kAverage, kAverageWithPadding };

  static std::optional<Pooling> Parse(const Problem& problem);
  // As Convolution::ParseAt.
  static std::optional<Pooling> ParseAt(const Problem& problem, size_t index);

  // How many taps of the window at `step` count in an average, over an input of this extent.
  constexpr int64_t Divisor(const WindowAxis& axis, int64_t step, int64_t extent) const {
    if (mode != Mode::kAverageWithPadding) return axis.TapsWithin(step, 0, extent).size();
    return axis.TapsWithin(step, -axis.pad_begin, extent + axis.pad_end).size();
  }

  Image input, output;
  Window window;
  Mode mode;
};

}  // namespace quern::sdk
