#include "graph/ir/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace quern {

AxisOrder RowMajor(int64_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder OutermostFirst(int64_t axis, int64_t rank) {
  AxisOrder order = RowMajor(rank);
  if (axis > 0) std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return order;
}

AxisOrder ChannelsLast(int64_t rank) {
  AxisOrder order = RowMajor(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Layout::Layout(Dims shape, Dims strides, int64_t offset)
    : shape_(std::move(shape)), strides_(std::move(strides)), offset_(offset) {
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) strides_[axis] = 0;
  }
}

Layout Layout::Dense(const Dims& shape, const AxisOrder& order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (int64_t axis : order | std::views::reverse) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return {shape, std::move(strides)};
}

int64_t Layout::Span() const {
  const int64_t count = ElementCount(shape_);
  return count == 0 ? 0 : OffsetOf(count - 1) - offset_ + 1;
}

int64_t Layout::OffsetOf(int64_t index) const {
  int64_t offset = offset_;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    offset += index % shape_[axis] * strides_[axis];
    index /= shape_[axis];
  }
  return offset;
}

Layout Layout::Transposed(const Dims& permutation) const {
  Dims shape, strides;
  for (int64_t axis : permutation) {
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  return {std::move(shape), std::move(strides), offset_};
}

Layout Layout::Sliced(int64_t axis, int64_t begin, int64_t extent, int64_t step) const {
  Dims shape = shape_, strides = strides_;
  shape[axis] = extent;
  if (ElementCount(shape) == 0) return Dense(shape);
  if (extent > 1) strides[axis] *= step;
  return {std::move(shape), std::move(strides), offset_ + begin * strides_[axis]};
}

Layout Layout::BroadcastTo(const Dims& shape) const {
  Dims strides(shape.size() - shape_.size(), 0);
  strides.insert(strides.end(), strides_.begin(), strides_.end());
  return {shape, std::move(strides), offset_};
}

bool Layout::HasNegativeStride() const {
  return std::ranges::any_of(strides_, [](int64_t stride) { return stride < 0; });
}

std::optional<Layout> Layout::Reshaped(const Dims& shape) const {
  if (ElementCount(shape) == 0) return Dense(shape);
  // From the innermost axis out, cut each new extent from a run of evenly spaced elements.
  Dims strides(shape.size());
  size_t unused_axes = shape_.size();
  int64_t run_length = 1, run_stride = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run_length % shape[axis] != 0) {
      const size_t source = --unused_axes;
      if (run_length == 1) {
        run_stride = strides_[source];
      } else if (shape_[source] != 1 && strides_[source] != run_stride * run_length) {
        return std::nullopt;
      }
      run_length *= shape_[source];
    }
    strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_length /= shape[axis];
  }
  return Layout(shape, std::move(strides), offset_);
}

}  // namespace quern
