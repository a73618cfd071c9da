#include "plugins/sdk/strided_loop.h"

#include <cstdlib>

namespace quern::sdk {

StridedLoop::StridedLoop(const Dims& shape, std::span<const Dims> strides) {
  std::vector<Axis> sorted;
  for (size_t axis = shape.size(); axis-- > 0;) {
    elements_ *= shape[axis];
    if (shape[axis] == 1) continue;
    sorted.push_back({shape[axis]});
    for (size_t i = 0; i < strides.size(); ++i) sorted.back().strides.at(i) = strides[i][axis];
  }
  std::ranges::stable_sort(sorted, {}, [](const Axis& axis) { return std::abs(axis.strides[0]); });
  for (const Axis& axis : sorted) {
    const auto continues = [&](int64_t outer, int64_t inner) {
      return outer == inner * axes_.back().extent;
    };
    if (!axes_.empty() && std::ranges::equal(axis.strides, axes_.back().strides, continues)) {
      axes_.back().extent *= axis.extent;
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.emplace_back();
}

StridedLoop StridedLoop::OverOutputAndInputs(const Problem& problem) {
  const Tensor& output = problem.output();
  std::vector<Dims> strides = {output.strides};
  for (size_t i = 0; i < problem.input_count; ++i) {
    strides.push_back(problem.tensors[i].BroadcastTo(output.shape).strides);
  }
  return {output.shape, strides};
}

StridedLoop StridedLoop::AroundAxis(const Tensor& first, const Tensor& second, int64_t axis) {
  Dims shape = first.shape;
  shape[axis] = 1;
  const Dims strides[] = {first.strides, second.strides};
  return {shape, strides};
}

StridedLoop StridedLoop::InRowMajorOrder(const Tensor& tensor) {
  Dims strides[] = {Dims(tensor.rank(), 1), tensor.strides};
  for (int64_t axis = tensor.rank() - 1; axis > 0; --axis)
    strides[0][axis - 1] = strides[0][axis] * tensor.shape[axis];
  return {tensor.shape, strides};
}

StridedLoop StridedLoop::Without(std::initializer_list<size_t> omitted) const {
  StridedLoop rest({}, {});
  if (omitted.size() < axes_.size()) rest.axes_.clear();
  for (size_t i = 0; i < axes_.size(); ++i) {
    if (std::ranges::count(omitted, i) != 0) continue;
    rest.axes_.push_back(axes_[i]);
    rest.elements_ *= axes_[i].extent;
  }
  return rest;
}

StridedLoop::Offsets StridedLoop::OffsetsOf(int64_t index) const {
  Offsets offsets{};
  for (const Axis& axis : axes_) {
    const int64_t position = index % axis.extent;
    for (size_t i = 0; i < kMaxOperands; ++i) offsets[i] += position * axis.strides[i];
    index /= axis.extent;
  }
  return offsets;
}

}  // namespace quern::sdk
