#pragma once

#include "plugins/cuda/algorithms.h"
#include "plugins/sdk/convolution.h"

namespace quern::cuda {

// How a float product's sums become its output, which is taken as an image.
struct Ending {
  Ending(const Problem& problem, const sdk::Image& output_image, const sdk::Image& bias_image,
         const sdk::Image& addend_image, const sdk::Epilogue& parsed);
  Ending(const Problem& problem, const sdk::Convolution& convolution);

  bool ChangesSums() const;
  // As a pass of its own, after a library has written the sums with these strides. They may be the
  // output itself, and are aligned at least as well.
  void Apply(const Call& call, const void* sums, const sdk::Image& layout) const;

  QuernDataType type;
  int64_t output_index;
  sdk::Image output, bias, addend;
  sdk::Epilogue epilogue;
  bool hard_swish = false;
  // Whether all three have whole packs.
  bool packed;
};

}  // namespace quern::cuda
