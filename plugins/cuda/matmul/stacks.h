#pragma once

#include "plugins/sdk/matmul.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cuda {

// The leading axes of a product's matrices.
struct Stacks {
  enum Operand { kOutput, kLeft, kRight, kAddend, kOperands };

  static sdk::StridedLoop Of(const sdk::MatMul& product) {
    const sdk::Dims& shape = product.output.tensor.shape;
    const sdk::Dims strides[] = {
        product.output.tensor.strides, product.left.tensor.strides, product.right.tensor.strides,
        product.epilogue.addend >= 0 ? product.addend.tensor.strides : sdk::Dims(shape.size())};
    return {sdk::Dims(shape.begin(), shape.end() - 2), strides};
  }
};

}  // namespace quern::cuda
