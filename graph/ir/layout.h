#pragma once

#include <optional>

#include "graph/ir/tensor_type.h"

namespace quern {

// The axes of a tensor from outermost to innermost in memory.
using AxisOrder = Dims;

AxisOrder RowMajor(int64_t rank);
// Row-major, but for one axis.
AxisOrder OutermostFirst(int64_t axis, int64_t rank);
// Axis 1 innermost: NHWC for an [N, C, H, W] shape.
AxisOrder ChannelsLast(int64_t rank);

// Where the elements of a static shape lie in a buffer, counted in elements. The stride of an axis
// of extent 1 is always 0, so equal placements compare equal.
class Layout {
 public:
  Layout() = default;
  Layout(Dims shape, Dims strides, int64_t offset = 0);
  static Layout Dense(const Dims& shape, const AxisOrder& order);
  static Layout Dense(const Dims& shape) { return Dense(shape, RowMajor(std::ssize(shape))); }

  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }
  int64_t offset() const { return offset_; }

  bool IsDense(const AxisOrder& order) const { return strides_ == Dense(shape_, order).strides_; }
  bool HasNegativeStride() const;
  // Elements from the first to just past the last, if no stride is negative.
  int64_t Span() const;
  // The offset of the element with this row-major index.
  int64_t OffsetOf(int64_t index) const;

  Layout Transposed(const Dims& permutation) const;
  Layout Sliced(int64_t axis, int64_t begin, int64_t extent, int64_t step = 1) const;
  Layout BroadcastTo(const Dims& shape) const;
  // Empty if no strides can give this shape over the same memory.
  std::optional<Layout> Reshaped(const Dims& shape) const;

  bool operator==(const Layout&) const = default;

 private:
  Dims shape_;
  Dims strides_;
  int64_t offset_ = 0;
};

}  // namespace quern
