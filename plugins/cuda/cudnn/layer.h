#pragma once

#include <array>
#include <optional>

#include "plugins/cuda/cudnn/descriptor.h"
#include "plugins/sdk/convolution.h"

namespace quern::cuda {

// A convolution as cuDNN is given it: a cross-correlation of dense channels-last tensors that are
// aligned to 16 bytes. Building its graph needs no GPU.
struct Layer {
  enum Id : int64_t { kInput = 1, kFilter, kOutput, kAddend, kBias, kFirstVirtual };
  // As [N, C, H, W], whatever the layout.
  using Shape = std::array<int64_t, 4>;
  using Pair = std::array<int64_t, 2>;

  // The sums alone. Empty if cuDNN cannot express the padding.
  static std::optional<Layer> Plain(const sdk::Convolution& convolution, QuernDataType type);
  // The addend must have the output's shape. Empty if that adds nothing, or a clamp that is no
  // ReLU.
  std::optional<Layer> With(const sdk::Epilogue& epilogue) const;

  bool clamps() const { return !sdk::Clamp{low, high}.IsIdentity(); }
  bool is_fused() const { return has_addend || has_bias || clamps(); }
  // `handle` may be null.
  Descriptor BuildGraph(cudnnHandle_t handle) const;

  auto operator<=>(const Layer&) const = default;

  bool is_float16, transposed;
  Shape input, filter, output;
  Pair strides, dilations, pads_before, pads_after;
  bool has_addend = false, has_bias = false;
  float low = sdk::Clamp().low, high = sdk::Clamp().high;
};

// The same extents with the strides that a Layer's tensors have.
sdk::Image DenseChannelsLast(sdk::Image image);

}  // namespace quern::cuda
