#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "plugins/sdk/algorithm.h"

namespace quern::sdk {

// Walks several strided tensors of one shape together, a row at a time. Axes are ordered by the
// first operand's strides and merged where every operand allows, so rows are as long as can be.
class StridedLoop {
 public:
  static constexpr size_t kMaxOperands = 8;
  // One for each operand, in elements.
  using Offsets = std::array<int64_t, kMaxOperands>;
  struct Axis {
    int64_t extent = 1;
    Offsets strides{};
  };

  StridedLoop(const Dims& shape, std::span<const Dims> strides);
  // Operand 0 is the output, and operand i + 1 is input i, broadcast.
  static StridedLoop OverOutputAndInputs(const Problem& problem);
  // Over two tensors of one shape, stopping at the start of each line along `axis`.
  static StridedLoop AroundAxis(const Tensor& first, const Tensor& second, int64_t axis);

  // Axes stay in row-major order, for when the order of elements matters. Operand 0 is an
  // element's row-major index, and operand 1 its offset.
  static StridedLoop InRowMajorOrder(const Tensor& tensor);

  // Over all axes but these, which are indices into axes().
  StridedLoop Without(std::initializer_list<size_t> omitted) const;

  // From the innermost out. There is at least one.
  const std::vector<Axis>& axes() const { return axes_; }
  const Axis& row() const { return axes_[0]; }
  // Whether each operand is contiguous along a row, or the same throughout it.
  bool HasUnitRows() const {
    return std::ranges::all_of(row().strides,
                               [](int64_t stride) { return stride == 0 || stride == 1; });
  }
  int64_t elements() const { return elements_; }
  // Of the element with this index in the loop's order.
  Offsets OffsetsOf(int64_t index) const;

  // Calls body(offsets, count) for the rows, or parts of rows, that make up [begin, end).
  template <typename Body>
  void ForEachRow(int64_t begin, int64_t end, Body body) const {
    if (begin >= end) return;
    std::array<int64_t, QUERN_MAX_RANK> position{};
    for (size_t axis = 0, rest = begin; axis < axes_.size(); rest /= axes_[axis++].extent) {
      position[axis] = rest % axes_[axis].extent;
    }
    Offsets offsets = OffsetsOf(begin);
    const auto move = [&](size_t axis, int64_t steps) {
      position[axis] += steps;
      for (size_t i = 0; i < kMaxOperands; ++i) offsets[i] += steps * axes_[axis].strides[i];
    };
    while (true) {
      const int64_t count = std::min(row().extent - position[0], end - begin);
      body(offsets, count);
      begin += count;
      if (begin == end) return;
      move(0, -position[0]);
      size_t axis = 1;
      for (; position[axis] + 1 == axes_[axis].extent; ++axis) move(axis, -position[axis]);
      move(axis, 1);
    }
  }

  // The same over all elements, in tasks of `grain` elements.
  template <typename Body>
  void ParallelRows(const Call& call, Body body, int64_t grain = 1 << 14) const {
    call.ParallelFor(CeilDiv(elements_, grain), [&](int64_t task, int64_t) {
      ForEachRow(task * grain, std::min(elements_, (task + 1) * grain), body);
    });
  }

  // Calls body(offsets) for each element.
  template <typename Body>
  void ForEachElement(Body body) const {
    ForEachRow(0, elements_, ElementByElement(body));
  }
  template <typename Body>
  void ParallelElements(const Call& call, Body body, int64_t grain = 1 << 14) const {
    ParallelRows(call, ElementByElement(body), grain);
  }

 private:
  template <typename Body>
  auto ElementByElement(Body& body) const {
    return [this, &body](Offsets offsets, int64_t count) {
      for (; count > 0; --count) {
        body(offsets);
        for (size_t i = 0; i < kMaxOperands; ++i) offsets[i] += row().strides[i];
      }
    };
  }

  std::vector<Axis> axes_;
  int64_t elements_ = 1;
};

}  // namespace quern::sdk
