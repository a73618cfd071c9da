#pragma once

#include <array>
#include <optional>

#include "plugins/sdk/convolution.h"
#include "plugins/sdk/stacks.h"

namespace quern::cuda {

// A product as cuBLASLt takes it: a few calls, each on evenly spaced matrices.
struct Gemm {
  using Operand = sdk::Stacks::Operand;
  struct Matrix {
    // Among the problem's tensors, or -1.
    int64_t index = -1;
    int64_t row_stride = 0, column_stride = 0, batch_stride = 0;
  };
  // A matrix as columns of neighbouring elements.
  struct Columns {
    int64_t length, count, stride;
    // Whether they are the matrix's own columns, and not its rows.
    bool own;
  };

  static Gemm Of(const sdk::MatMul& product);
  // Empty unless the filter is 1x1, with no groups or padding.
  static std::optional<Gemm> Of(const sdk::Convolution& convolution);

  std::optional<Columns> AsColumns(Operand operand) const;
  // Empty if cuBLASLt can take the strides.
  std::string Refusal() const;

  int64_t rows = 0, depth = 0, columns = 0, batch = 1;
  std::array<Matrix, sdk::Stacks::kOperands> matrices;
  // Where each call's first matrices begin. Empty if that would take too many.
  std::vector<sdk::StridedLoop::Offsets> calls;
  // It gives the output's transpose, so a bias would go with the rows.
  bool is_transposed = false;

  void Arrange(const sdk::StridedLoop& stacks);
};

}  // namespace quern::cuda
