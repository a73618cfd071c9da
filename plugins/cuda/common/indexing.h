// From a thread's number to its elements. Indices have 32 bits: the plugin takes no larger tensor.
#pragma once

#include <cuda_runtime.h>

#include <bit>

#include "plugins/sdk/convolution.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cuda {

// Divides numbers below 2^31 by a multiplication, since GPUs have no instruction for it.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(static_cast<int>(std::max<int64_t>(value, 1))),
        shift_(std::bit_width(static_cast<uint32_t>(value_ - 1))),
        factor_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1)) {}

  // Returns the remainder, and leaves the quotient in `index`.
  constexpr int Split(int& index) const {
    const auto whole = static_cast<uint32_t>(index);
    index = static_cast<int>((static_cast<uint32_t>(uint64_t{whole} * factor_ >> 32) + whole) >>
                             shift_);
    return static_cast<int>(whole) - index * value_;
  }

 private:
  int value_ = 1, shift_ = 0;
  uint32_t factor_ = 1;
};

// An sdk::StridedLoop in which each index stands for `lanes` elements of a row.
template <int kOperands>
class Walk {
 public:
  explicit Walk(const sdk::StridedLoop& loop, int lanes = 1)
      : rank_(static_cast<int>(loop.axes().size())) {
    for (int axis = 0; axis < rank_; ++axis) {
      const int step = axis == 0 ? lanes : 1;
      extents_[axis] = Divisor(loop.axes()[axis].extent / step);
      for (int i = 0; i < kOperands; ++i)
        strides_[i][axis] = static_cast<int>(loop.axes()[axis].strides[i] * step);
    }
  }

  constexpr int Offset(int operand, int index) const {
    int offset = 0, axis = 0;
    for (; axis + 1 < rank_; ++axis)
      offset += extents_[axis].Split(index) * strides_[operand][axis];
    return offset + index * strides_[operand][axis];
  }
  constexpr bool IsConstantAlongRows(int operand) const { return strides_[operand][0] == 0; }

 private:
  int rank_;
  Divisor extents_[QUERN_MAX_RANK];
  int strides_[kOperands][QUERN_MAX_RANK] = {};
};

// Whether an operand's rows can be accessed `lanes` elements at a time.
inline bool HasWholePacks(const sdk::StridedLoop& loop, size_t operand, int64_t lanes) {
  const auto whole = [&](const sdk::StridedLoop::Axis& axis) {
    return axis.strides[operand] % lanes == 0;
  };
  return loop.row().extent % lanes == 0 && loop.row().strides[operand] == 1 &&
         std::all_of(loop.axes().begin() + 1, loop.axes().end(), whole);
}

struct Position {
  int n, y, x, channel;
};

// Numbers an image's elements, `lanes` channels at a time. Channels are innermost unless its
// rows are.
class ImageWalk {
 public:
  explicit ImageWalk(const sdk::Image& image, int lanes = 1)
      : count_(image.pixels() * (image.channels / lanes)),
        lanes_(lanes),
        is_planar_(image.pixel_stride == 1 && !image.IsChannelsLast()),
        packs_(image.channels / lanes),
        width_(image.width),
        height_(image.height) {}

  int64_t count() const { return count_; }
  constexpr Position At(int index) const {
    if (is_planar_) {
      const int x = width_.Split(index), y = height_.Split(index), channel = packs_.Split(index);
      return {index, y, x, channel};
    }
    const int channel = packs_.Split(index) * lanes_, x = width_.Split(index);
    const int y = height_.Split(index);
    return {index, y, x, channel};
  }

 private:
  int64_t count_;
  int lanes_;
  bool is_planar_;
  Divisor packs_, width_, height_;
};

// Those of an sdk::Image that is not blocked.
struct Strides {
  explicit Strides(const sdk::Image& image)
      : batch(static_cast<int>(image.batch_stride)),
        row(static_cast<int>(image.row_stride)),
        pixel(static_cast<int>(image.pixel_stride)),
        channel(static_cast<int>(image.channel_stride)) {}

  constexpr int Offset(const Position& at) const {
    return at.n * batch + at.y * row + at.x * pixel + at.channel * channel;
  }

  int batch, row, pixel, channel;
};

// An sdk::WindowAxis with the extent of its input.
struct Slide {
  Slide(const sdk::WindowAxis& axis, int64_t input_extent)
      : taps(static_cast<int>(axis.taps)),
        stride(static_cast<int>(axis.stride)),
        dilation(static_cast<int>(axis.dilation)),
        pad(static_cast<int>(axis.pad_begin)),
        extent(static_cast<int>(input_extent)) {}

  constexpr int Source(int step, int tap) const { return step * stride - pad + tap * dilation; }
  constexpr bool Covers(int source) const { return source >= 0 && source < extent; }

  int taps, stride, dilation, pad, extent;
};

}  // namespace quern::cuda
