#pragma once

#include "plugins/cuda/algorithms.h"
#include "plugins/sdk/attention.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cuda {

// The leading axes of an attention's matrices.
struct Heads {
  enum Operand { kOutput, kQueries, kKeys, kValues, kMask, kOperands };

  static sdk::StridedLoop Of(const sdk::Attention& a) {
    const Dims& shape = a.output.tensor.shape;
    const Dims strides[] = {a.output.tensor.strides, a.queries.tensor.strides,
                            a.keys.tensor.strides, a.values.tensor.strides,
                            a.mask_index >= 0 ? a.mask.tensor.strides : Dims(shape.size())};
    return {Dims(shape.begin(), shape.end() - 2), strides};
  }
};

inline double Operations(const sdk::Attention& a) {
  return 2.0 * static_cast<double>(a.batch * a.rows) *
         static_cast<double>(a.positions * (a.depth + a.width));
}

// Computes again each tile of the output in which a library has left NaN, since only our kernel
// knows which of those stand for weights of zero.
void MendAttention(const Call& call, const sdk::Attention& attention);

}  // namespace quern::cuda
