// Copies each output pixel's patch into one contiguous row, a block of pixels at a time.
#include <algorithm>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

class Im2col : public GemmConvolution {
 public:
  using GemmConvolution::GemmConvolution;

 private:
  void PointAtInputs(const Call& /*call*/, const float* input,
                     const RowBlock& block) const override {
    const sdk::Image image = convolution_.input;
    const sdk::Window window = convolution_.window;
    const int64_t channels = convolution_.group_inputs();
    float* patch = block.scratch;
    PixelCursor pixel(convolution_.output, block.begin);
    for (int64_t row = 0; row < block.count; ++row, pixel.Advance()) {
      block.inputs[row] = patch;
      for (int64_t ky = 0; ky < window.y.taps; ++ky) {
        const int64_t y = window.y.Position(pixel.y, ky);
        for (int64_t kx = 0; kx < window.x.taps; ++kx, patch += channels) {
          const int64_t x = window.x.Position(pixel.x, kx);
          if (y < 0 || y >= image.height || x < 0 || x >= image.width) {
            std::fill_n(patch, channels, 0.0F);
            continue;
          }
          const float* source = input + image.Offset(pixel.n, y, x);
          if (image.channel_stride == 1) {
            std::copy_n(source, channels, patch);
          } else {
            for (int64_t c = 0; c < channels; ++c) patch[c] = source[c * image.channel_stride];
          }
        }
      }
    }
  }
};

}  // namespace

void Im2colConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> layer = ParseFloatLayer(problem);
  if (!layer) return;
  const int64_t taps = layer->window.taps(), patch = taps * layer->group_inputs();
  for (const GemmVariant& variant : GemmVariant::For(layer->group_outputs())) {
    // Splitting by columns would copy every patch several times.
    if (variant.split != GemmVariant::Split::kRows) continue;
    const Gemm gemm(ProductShape(*layer, 1, patch), variant, problem.workers, patch);
    const double seconds = gemm.EstimateSeconds(6 + Product(taps, 12) + Product(patch, 0.4));
    candidates.push_back({.name = variant.Name("im2col"),
                          .category = QUERN_CATEGORY_IM2COL,
                          .unusable_reason = StrideObjection(*layer, /*gathers_input=*/true)});
    GemmConvolution::Declare(candidates.back(), problem, *layer,
                             {gemm, seconds, sdk::Factory<Im2col>(*layer, gemm)});
  }
}

}  // namespace quern::cpu
