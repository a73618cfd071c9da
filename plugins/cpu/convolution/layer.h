#pragma once

#include <optional>
#include <string>

#include "plugins/cpu/elemwise/pixel_chain.h"

namespace quern::cpu {

// A convolution, the epilogue that it applies in registers, and then any other element-wise work.
struct Layer : sdk::Convolution {
  uint64_t OverwritableInputs() const {
    return epilogue.addend < 0 ? 0 : uint64_t{1} << epilogue.addend;
  }

  PixelChain tail;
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

// The same extents, with the channels innermost and no gaps.
sdk::Image DenseChannelsLast(sdk::Image image);

}  // namespace quern::cpu
