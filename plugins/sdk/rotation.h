#pragma once

#include <optional>

#include "plugins/sdk/strided_loop.h"

namespace quern::sdk {

// Makes (a cos - b sin, b cos + a sin) of each pair (a, b) along the last axis.
struct Rotation {
  enum Tensor { kInput, kCosines, kSines, kOutput };

  // Empty for any other problem.
  static std::optional<Rotation> Parse(const Problem& problem) {
    const Operation* operation = problem.Single("Rotation", {"pairs"});
    if (operation == nullptr) return {};
    Dims shape = problem.output().shape;
    const int64_t width = shape.back();
    std::vector<Dims> strides;
    for (const sdk::Tensor& tensor : problem.tensors) {
      shape.back() = tensor.shape.back();
      strides.push_back(tensor.BroadcastTo(shape).strides);
    }
    shape.back() = 1;
    return Rotation{.width = width,
                    .are_neighbours = operation->Text("pairs") == "NEIGHBOURS",
                    .pairs_share_cosine = problem.tensors[kCosines].shape.back() != width,
                    .pairs_share_sine = problem.tensors[kSines].shape.back() != width,
                    .rows = {shape, strides}};
  }

  int64_t RowsPerTask() const { return CeilDiv(1 << 13, width); }

  int64_t width;
  // Otherwise the members of a pair lie half the width apart.
  bool are_neighbours;
  // Otherwise each member has a factor of its own.
  bool pairs_share_cosine, pairs_share_sine;
  // Over the four tensors.
  StridedLoop rows;
};

}  // namespace quern::sdk
