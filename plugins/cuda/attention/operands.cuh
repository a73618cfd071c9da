#pragma once

#include "plugins/cuda/attention/attention.h"
#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"

namespace quern::cuda {

// An sdk::Attention with its pointers.
template <typename T>
struct AttentionOperands {
  struct Matrix {
    __device__ T& operator()(int row, int column) const {
      return first[row * row_stride + column * column_stride];
    }

    T* first;
    int row_stride, column_stride;
  };

  AttentionOperands(const Call& call, const sdk::Attention& a)
      : heads(Heads::Of(a)),
        rows(static_cast<int>(a.rows)),
        depth(static_cast<int>(a.depth)),
        positions(static_cast<int>(a.positions)),
        width(static_cast<int>(a.width)),
        scale(static_cast<float>(a.scale)),
        zeroes_nan(a.zeroes_nan),
        zeroes_masked_rows(a.zeroes_masked_rows) {
    const auto set = [&](Heads::Operand operand, const sdk::Matrices& matrices, int64_t index) {
      stacks[operand] = {call.tensor<T>(index), static_cast<int>(matrices.row_stride),
                         static_cast<int>(matrices.column_stride)};
    };
    set(Heads::kOutput, a.output, a.output_index);
    set(Heads::kQueries, a.queries, sdk::Attention::kQueries);
    set(Heads::kKeys, a.keys, sdk::Attention::kKeys);
    set(Heads::kValues, a.values, sdk::Attention::kValues);
    set(Heads::kMask, a.mask, a.mask_index);
  }

  // Without a mask, that one's pointer is null.
  __device__ Matrix Of(Heads::Operand operand, int head) const {
    Matrix matrix = stacks[operand];
    matrix.first += heads.Offset(operand, head);
    return matrix;
  }

  __device__ static float MaskAt(const Matrix& mask, int row, int position) {
    return mask.first != nullptr ? static_cast<float>(mask(row, position)) : 0;
  }

  // For a row whose weights are not numbers.
  __device__ bool IsWhollyMasked(int head, int row) const {
    const Matrix mask = Of(Heads::kMask, head);
    for (int i = 0; i < positions && zeroes_masked_rows; ++i) {
      if (MaskAt(mask, row, i) != -INFINITY) return false;
    }
    return zeroes_masked_rows;
  }

  Walk<Heads::kOperands> heads;
  int rows, depth, positions, width;
  float scale;
  bool zeroes_nan, zeroes_masked_rows;
  Matrix stacks[Heads::kOperands] = {};
};

}  // namespace quern::cuda
