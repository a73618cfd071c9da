// What the convolutions that are matrix products share: a row for each output pixel, and a column
// for each output channel.
#pragma once

#include <optional>
#include <string>

#include "plugins/cpu/common/packed_kernel.h"
#include "plugins/cpu/gemm/gemm.h"
#include "plugins/sdk/convolution.h"

namespace quern::cpu {

// Empty unless the problem is a float32 convolution.
std::optional<sdk::Convolution> ParseFloatConvolution(const Problem& problem);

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

// Runs `gemm` with a convolution's epilogue. fill(block) points the inputs, and
// PointAtOutput the rest.
template <typename Fill>
void RunWithEpilogue(const Gemm& gemm, const sdk::Convolution& convolution, const Call& call,
                     const std::byte* packed, std::byte* workspace, Fill fill) {
  const sdk::Epilogue& epilogue = convolution.epilogue;
  gemm.Run(call,
           {packed, workspace, call.tensor(epilogue.bias), convolution.group_outputs(),
            epilogue.addend >= 0, epilogue.clamp},
           fill);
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
};

}  // namespace quern::cpu
