#pragma once

#include "plugins/sdk/matmul.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::sdk {

// The leading axes of a product's matrices.
struct Stacks {
  enum Operand { kOutput, kLeft, kRight, kAddend, kOperands };

  static StridedLoop Of(const MatMul& product) {
    const Dims& shape = product.output.tensor.shape;
    const Dims strides[] = {
        product.output.tensor.strides, product.left.tensor.strides, product.right.tensor.strides,
        product.epilogue.addend >= 0 ? product.addend.tensor.strides : Dims(shape.size())};
    return {Dims(shape.begin(), shape.end() - 2), strides};
  }
};

}  // namespace quern::sdk
