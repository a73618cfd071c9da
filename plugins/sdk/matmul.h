#pragma once

#include <optional>

#include "plugins/sdk/epilogue.h"

namespace quern::sdk {

// A stack of matrices, broadcast to the leading axes of the product.
struct Matrices {
  Matrices() = default;
  Matrices(const Tensor& tensor, Dims batch_shape);

  // Of the matrix with this row-major index.
  int64_t BatchOffset(int64_t index) const;
  int64_t Offset(int64_t index, int64_t row, int64_t column) const {
    return BatchOffset(index) + row * row_stride + column * column_stride;
  }
  bool IsOneMatrix() const;
  bool HasContiguousRows() const { return tensor.IsContiguousAlong(tensor.rank() - 1); }

  Tensor tensor;
  int64_t row_stride = 0, column_stride = 0;
};

// A MatMul with its epilogue: [batch, rows, depth] times [batch, depth, columns].
struct MatMul {
  // Empty for any other problem.
  static std::optional<MatMul> Parse(const Problem& problem);
  // Leaves the operations from `epilogue.end` on to the caller. `op` is the operator's name.
  static std::optional<MatMul> ParseStart(const Problem& problem, std::string_view op = "MatMul");

  Matrices left, right, output, addend;
  int64_t left_index, right_index, output_index;
  int64_t batch, rows, depth, columns;
  Epilogue epilogue;
  int64_t workers;
};

}  // namespace quern::sdk
