// What the convolutions that are matrix products share: a row for each output pixel, and a column
// for each output channel.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/elemwise/rows.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// Empty unless the problem is a float32 convolution.
std::optional<sdk::Convolution> ParseFloatConvolution(const Problem& problem);

// The same, or a float32 BatchConvBias.
std::optional<sdk::Convolution> ParseGemmConvolution(const Problem& problem);

// With a filter for each sample, each sample is a group.
GemmShape ProductShape(const sdk::Convolution& convolution, int64_t taps, int64_t depth);

// Why the vector kernels cannot take these strides, or empty if they can. With `gathers_input`,
// an input of a few channels may have any, which spares a network's first layer a conversion.
std::string StrideObjection(const sdk::Convolution& convolution, bool gathers_input = false);

// Steps through the pixels of a batch of images in row-major order.
struct PixelCursor {
  PixelCursor(int64_t height, int64_t width, int64_t index)
      : n(index / width / height),
        y(index / width % height),
        x(index % width),
        height(height),
        width(width) {}
  PixelCursor(const sdk::Image& image, int64_t index)
      : PixelCursor(image.height, image.width, index) {}
  void Advance() {
    if (++x < width) return;
    x = 0;
    if (++y < height) return;
    y = 0;
    ++n;
  }

  int64_t n, y, x, height, width;
};

// For a convolution's epilogue, whose pointers PointAtOutput sets.
inline Gemm::Operands EpilogueOperands(const sdk::Convolution& convolution, const Call& call,
                                       const std::byte* packed, std::byte* workspace) {
  const sdk::Epilogue& epilogue = convolution.epilogue;
  return {packed,
          workspace,
          call.tensor(epilogue.bias),
          convolution.per_sample ? 0 : convolution.group_outputs(),
          epilogue.addend >= 0,
          epilogue.clamp};
}

// The block with `begin` counted over the whole batch, and `group` among the filter's groups.
inline RowBlock InBatchTerms(const sdk::Convolution& convolution, RowBlock block) {
  if (convolution.per_sample) {
    block.begin +=
        std::exchange(block.group, 0) * convolution.output.height * convolution.output.width;
  }
  return block;
}

inline void PointAtOutput(const sdk::Convolution& convolution, const Call& call,
                          const RowBlock& block, int64_t row, int64_t n, int64_t y, int64_t x) {
  const int64_t channel = block.group * convolution.group_outputs();
  block.outputs[row] =
      call.tensor(convolution.output_index) + convolution.output.Offset(n, y, x, channel);
  if (const float* addend = call.tensor(convolution.epilogue.addend)) {
    block.addends[row] = addend + convolution.addend.Offset(n, y, x, channel);
  }
}

// The sum runs over filter rows, filter columns and channels, in that order, so that all of these
// algorithms share their packed filters.
class GemmConvolution : public PackedKernel {
 public:
  GemmConvolution(const sdk::Convolution& convolution, const Gemm& gemm);

  // Fills in the members that follow from the product.
  static void Declare(Candidate& candidate, const Problem& problem,
                      const sdk::Convolution& convolution, const Gemm& gemm, const Tile& tile);

 protected:
  // Sets block.inputs for the output pixels from block.begin on.
  virtual void PointAtInputs(const float* input, const RowBlock& block) const = 0;

  const sdk::Convolution convolution_;

 private:
  void PackInto(const Call& call, std::byte* packed) const override;
  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override;

  const Gemm gemm_;
  WeightLayout filter_;
  const ElemwiseRowFunction hard_swish_ = FindElemwiseRowFunction("H_SWISH");
};

}  // namespace quern::cpu
