// Sampling an image at computed places, which GridSample and RoiAlign share. The weights are worked
// out once for all channels.
#pragma once

#include <span>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

struct StencilTap {
  int64_t offset;
  float weight;
};

// One output pixel. Each pair of a row and a column is a term, with their offsets added and their
// weights multiplied.
struct Stencil {
  std::span<const StencilTap> rows, columns;
  // The result before any term.
  float start = 0;
};

inline constexpr int64_t kMostStencils = 64;

struct StencilBatch {
  const float* image;
  int64_t channels, channel_stride;
  // There are at most kMostStencils.
  std::span<const Stencil> stencils;
  // Whether a result is the largest of its terms, instead of their sum.
  bool takes_largest;
  // Result i of channel c goes to output[c * plane_stride + i].
  float* output;
  int64_t plane_stride;
};

void ApplyStencils(const StencilBatch& batch);

// The [N, C, ...] input that stencils read. Vectors need its channels to lie last, so a planar one
// is transposed into the workspace if enough of it will be read.
class StencilInput {
 public:
  StencilInput(const sdk::Tensor& input, int64_t output_elements);

  // Of what Prepare gives.
  const Dims& strides() const { return strides_; }
  int64_t workspace_floats() const { return is_transposed_ ? batch_ * channels_ * pixels_ : 0; }
  const float* Prepare(const Call& call, const float* input, float* workspace) const;

 private:
  int64_t batch_, channels_, pixels_;
  bool is_transposed_;
  Dims strides_;
};

}  // namespace quern::cpu
