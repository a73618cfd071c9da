#pragma once

#include <cmath>
#include <optional>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {

// A BatchNormalization as y = (x - mean) * scale + bias for each channel. The mean is not folded
// into the bias, where a large one would cancel.
struct BatchNormalization {
  static constexpr int64_t kOutput = 5;

  static std::optional<BatchNormalization> Parse(const Problem& problem) {
    const sdk::Operation* operation = problem.Single("BatchNormalization", {"epsilon"});
    if (operation == nullptr) return {};
    const sdk::Tensor& output = problem.output();
    Dims strides[] = {output.strides, problem.tensors[0].strides, Dims(output.rank(), 0)};
    strides[2][1] = 1;
    return BatchNormalization{problem.tensors, operation->Floats("epsilon")[0],
                              sdk::StridedLoop(output.shape, strides)};
  }

  struct Affine {
    double mean, scale, bias;
  };
  Affine ForChannel(const Call& call, int64_t channel) const {
    const auto read = [&](int64_t i) {
      return Codec(tensors[i]).Real(call.tensor(i), channel * tensors[i].strides[0]);
    };
    return {read(3), read(1) / std::sqrt(read(4) + epsilon), read(2)};
  }

  std::vector<sdk::Tensor> tensors;
  double epsilon;
  // Over the output, the input and the channel's number.
  sdk::StridedLoop loop;
};

}  // namespace quern::cpu
