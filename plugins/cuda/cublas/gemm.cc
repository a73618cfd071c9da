#include "plugins/cuda/cublas/gemm.h"

#include <utility>

namespace quern::cuda {

using sdk::Stacks;

Gemm Gemm::Of(const sdk::MatMul& m) {
  const auto matrix = [](int64_t index, const sdk::Matrices& own) {
    return Matrix{index, own.row_stride, own.column_stride};
  };
  Gemm gemm{m.rows, m.depth, m.columns};
  gemm.matrices = {matrix(m.output_index, m.output), matrix(m.left_index, m.left),
                   matrix(m.right_index, m.right), matrix(m.epilogue.addend, m.addend)};
  gemm.Arrange(Stacks::Of(m));
  return gemm;
}

std::optional<Gemm> Gemm::Of(const sdk::Convolution& c) {
  const auto& [y, x] = c.window;
  if (c.groups > 1 || c.transposed || c.per_sample || c.input.blocked || c.window.taps() > 1 ||
      (y.pad_begin | y.pad_end | x.pad_begin | x.pad_end) != 0) {
    return {};
  }
  // Each pixel starts as a matrix of one row.
  Gemm gemm{1, c.input.channels, c.output.channels};
  gemm.matrices = {Matrix{c.output_index, 0, c.output.channel_stride},
                   {c.input_index, 0, c.input.channel_stride},
                   {c.filter_index, c.filter.channel_stride, c.filter.batch_stride},
                   {c.epilogue.addend, 0, c.addend.channel_stride}};
  const auto pixels = [](const sdk::Image& image, int64_t down = 1, int64_t across = 1) {
    return sdk::Dims{image.batch_stride, image.row_stride * down, image.pixel_stride * across};
  };
  const sdk::Dims strides[] = {pixels(c.output), pixels(c.input, y.stride, x.stride), sdk::Dims(3),
                               pixels(c.addend)};
  gemm.Arrange({{c.output.batch, c.output.height, c.output.width}, strides});
  return gemm;
}

void Gemm::Arrange(const sdk::StridedLoop& stacks) {
  constexpr int64_t kMostInABatch = 65535, kMostCalls = 256;
  std::vector<sdk::StridedLoop::Axis> axes = stacks.axes();
  // Matrices that share their right one, and whose rows follow each other, are one taller matrix.
  const auto continues_rows = [&](const sdk::StridedLoop::Axis& axis) {
    for (size_t i = 0; i < matrices.size(); ++i) {
      const int64_t next = i == Stacks::kRight ? 0
                           : rows == 1         ? axis.strides[i]
                                               : rows * matrices[i].row_stride;
      if (axis.strides[i] != next) return false;
    }
    return axis.strides[Stacks::kLeft] != 0;
  };
  if (const auto axis = std::ranges::find_if(axes, continues_rows); axis != axes.end()) {
    for (Operand operand : {Stacks::kOutput, Stacks::kLeft, Stacks::kAddend}) {
      if (rows == 1) matrices[operand].row_stride = axis->strides[operand];
    }
    rows *= axis->extent;
    *axis = {};
  }
  const auto longest = std::ranges::max_element(axes, {}, &sdk::StridedLoop::Axis::extent);
  const sdk::StridedLoop::Axis stack = std::exchange(*longest, {});
  const int64_t parts = sdk::CeilDiv(stack.extent, kMostInABatch);
  batch = sdk::CeilDiv(stack.extent, parts);
  for (size_t i = 0; i < matrices.size(); ++i) matrices[i].batch_stride = stack.strides[i];
  int64_t count = parts;
  for (const sdk::StridedLoop::Axis& axis : axes) count *= axis.extent;
  for (int64_t call = 0; call < count && count <= kMostCalls; ++call) {
    sdk::StridedLoop::Offsets& offsets = calls.emplace_back();
    const auto move = [&](const sdk::StridedLoop::Axis& axis, int64_t steps) {
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += steps * axis.strides[i];
    };
    // The last part may repeat a few matrices, so that all parts have one description.
    move(stack, std::min(call % parts * batch, stack.extent - batch));
    for (int64_t rest = call / parts; const sdk::StridedLoop::Axis& axis : axes)
      move(axis, std::exchange(rest, rest / axis.extent) % axis.extent);
  }
  const std::optional<Columns> output = AsColumns(Stacks::kOutput);
  if (!output || !output->own) return;
  is_transposed = true;
  std::swap(rows, columns);
  std::swap(matrices[Stacks::kLeft], matrices[Stacks::kRight]);
  for (Matrix& matrix : matrices) std::swap(matrix.row_stride, matrix.column_stride);
  for (auto& offsets : calls) std::swap(offsets[Stacks::kLeft], offsets[Stacks::kRight]);
}

std::optional<Gemm::Columns> Gemm::AsColumns(Operand operand) const {
  const Matrix& matrix = matrices[operand];
  const int64_t height = operand == Stacks::kRight ? depth : rows,
                width = operand == Stacks::kLeft ? depth : columns;
  const auto view = [](Columns c, int64_t element_stride) -> std::optional<Columns> {
    if (c.count == 1) c.stride = c.length;
    return (c.length == 1 || element_stride == 1) && c.stride >= c.length ? std::optional(c)
                                                                          : std::nullopt;
  };
  const std::optional<Columns> by_rows =
      view({width, height, matrix.row_stride, false}, matrix.column_stride);
  return by_rows ? by_rows : view({height, width, matrix.column_stride, true}, matrix.row_stride);
}

std::string Gemm::Refusal() const {
  if (depth == 0) return "has nothing to multiply";
  if (!AsColumns(Stacks::kLeft) || !AsColumns(Stacks::kRight) || !AsColumns(Stacks::kOutput))
    return "needs contiguous rows or columns";
  return calls.empty() ? "would need too many calls, since the matrices are not evenly spaced" : "";
}

}  // namespace quern::cuda
