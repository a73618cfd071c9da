#pragma once

#include "plugins/cpu/elemwise/pixel_chain.h"
#include "plugins/sdk/matmul.h"

namespace quern::cpu {

// A MatMul or MixedMatMul, the epilogue that it applies in registers, and then any other
// element-wise work.
struct MatrixProduct : sdk::MatMul {
  // Empty for any other problem.
  static std::optional<MatrixProduct> Parse(const Problem& problem) {
    std::optional<sdk::MatMul> product = ParseStart(problem, "MatMul");
    if (!product) product = ParseStart(problem, "MixedMatMul");
    if (!product) return {};
    std::optional<PixelChain> tail = PixelChain::ParseTail(
        problem, product->epilogue.end, problem.operations.size(), problem.output().rank() - 1);
    if (!tail) return {};
    return MatrixProduct{*std::move(product), *std::move(tail)};
  }

  PixelChain tail;
};

}  // namespace quern::cpu
