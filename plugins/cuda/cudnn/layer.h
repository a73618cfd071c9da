#pragma once

#include <array>
#include <optional>

#include "plugins/cuda/cudnn/descriptor.h"
#include "plugins/sdk/convolution.h"

namespace quern::cuda {

// A convolution as cuDNN is given it: a cross-correlation of dense tensors that are aligned to 16
// bytes.
struct Layer {
  enum Id : int64_t { kInput = 1, kFilter, kOutput, kAddend, kBias, kFirstVirtual };
  // As [N, C, H, W], whatever the layout.
  using Shape = std::array<int64_t, 4>;
  using Pair = std::array<int64_t, 2>;

  // The sums alone. Empty if cuDNN cannot express the padding.
  static std::optional<Layer> Plain(const sdk::Convolution& convolution, QuernDataType type);
  // Empty if that adds nothing, or a clamp that is no ReLU: engines refuse an upper bound. The
  // addend must have the output's shape. It always has a bias, since engines are made for that.
  std::optional<Layer> With(const sdk::Epilogue& epilogue) const;

  std::vector<Descriptor> Operations() const;
  // The same extents with the strides that its tensors have.
  sdk::Image Dense(sdk::Image image) const;

  auto operator<=>(const Layer&) const = default;

  // Of the input and the filter. Sums of int8 are int32.
  QuernDataType type = QUERN_FLOAT32;
  bool transposed = false, channels_last = true;
  Shape input, filter, output;
  Pair strides, dilations, pads_before, pads_after;
  bool has_addend = false, has_bias = false, has_relu = false;
  // Only the engines that are compiled late give int32 from tensor cores, and only after some
  // element-wise operation.
  bool copies_sums = false;
};

}  // namespace quern::cuda
