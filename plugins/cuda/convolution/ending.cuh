#pragma once

#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/convolution/ending.h"

namespace quern::cuda {

// An Ending with its pointers, for a kernel to apply in registers.
template <typename T>
class Finisher {
 public:
  Finisher(const Ending& ending, const Call& call)
      : bias_(call.tensor<T>(ending.epilogue.bias)),
        addend_(call.tensor<T>(ending.epilogue.addend)),
        output_(call.tensor<T>(ending.output_index)),
        bias_strides_(ending.bias),
        addend_strides_(ending.addend),
        output_strides_(ending.output),
        clamp_(ending.epilogue.clamp),
        hard_swish_(ending.hard_swish) {}

  template <int kLanes>
  __device__ void Finish(const Position& at, Floats<kLanes> sums) const {
    if (bias_ != nullptr) Add<kLanes>(bias_ + bias_strides_.Offset(at), sums);
    if (addend_ != nullptr) Add<kLanes>(addend_ + addend_strides_.Offset(at), sums);
    for (float& sum : sums) sum = clamp_(hard_swish_ ? sdk::HardSwish(sum) : sum);
    Store<kLanes>(sums, output_ + output_strides_.Offset(at));
  }

 private:
  template <int kLanes>
  __device__ static void Add(const T* from, Floats<kLanes>& sums) {
    const Floats<kLanes> terms = Load<kLanes>(from);
    for (int i = 0; i < kLanes; ++i) sums[i] += terms[i];
  }

  const T *bias_, *addend_;
  T* output_;
  Strides bias_strides_, addend_strides_, output_strides_;
  sdk::Clamp clamp_;
  bool hard_swish_;
};

}  // namespace quern::cuda
