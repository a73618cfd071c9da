#pragma once

#include <optional>
#include <string>

#include "plugins/cpu/elemwise/pixel_chain.h"

namespace quern::cpu {

// A convolution, the epilogue that it applies in registers, and then any other element-wise work.
struct Layer : sdk::Convolution {
  uint64_t OverwritableInputs() const {
    // Merged groups may need the residual a second time.
    return epilogue.addend < 0 || merged_groups > 1 ? 0 : uint64_t{1} << epilogue.addend;
  }
  // Groups with few channels would leave most of a register tile idle. This joins as many as fit in
  // these columns, with zero weights between their channels.
  Layer WithGroupsMerged(int64_t columns) const;
  // The input channels of its merged group that an output channel really has.
  sdk::Range OwnInputs(int64_t channel) const;
  // For an output channel and an input channel of its group. `tap` is a tap of the first filter.
  float Weight(const float* tap, int64_t channel, int64_t input) const;

  PixelChain tail;
  // How many of the filter's groups each of `groups` stands for.
  int64_t merged_groups = 1;
};

// Each is empty for any other problem.

// Any kind of convolution, in any type.
std::optional<Layer> ParseLayer(const Problem& problem);
// A float32 Convolution or BatchConvBias. The tail has the latter's H_SWISH.
std::optional<Layer> ParseFloatLayer(const Problem& problem);
// The operations [begin, end), of which the first is a Convolution.
std::optional<Layer> ParseLayerAt(const Problem& problem, size_t begin, size_t end);

// Why the vector kernels cannot take these strides, or empty if they can. With `gathers_input`,
// an input of a few channels may have any, which spares a network's first layer a conversion.
std::string StrideObjection(const sdk::Convolution& convolution, bool gathers_input = false);
std::string StrideObjection(const Layer& layer, bool gathers_input = false);

// Whether each channel's pixels are contiguous.
bool HasWholePlanes(const sdk::Image& image);
// The same extents as one dense, channels-last image, which stands for each sample in turn.
sdk::Image InScratch(sdk::Image image);

}  // namespace quern::cpu
