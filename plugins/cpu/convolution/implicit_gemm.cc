// Multiplies straight from the image: each tap of each row points at a pixel, or at zeros.
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

class ImplicitGemmKernel : public GemmConvolution {
 public:
  ImplicitGemmKernel(const Layer& convolution, const Gemm& gemm)
      : GemmConvolution(convolution, gemm), zeros_(convolution.group_inputs()) {}

 private:
  void PointAtInputs(const Call& /*call*/, const float* input,
                     const RowBlock& block) const override {
    const sdk::Image image = convolution_.input;
    const sdk::Window window = convolution_.window;
    ForEachImageRow(convolution_.output, block,
                    [&](int64_t row, const PixelCursor& first, int64_t count) {
                      const float** pointers = block.inputs + row;
                      for (int64_t ky = 0; ky < window.y.taps; ++ky) {
                        const int64_t y = window.y.Position(first.y, ky);
                        for (int64_t kx = 0; kx < window.x.taps; ++kx, pointers += block.count) {
                          PointAlongRow(image, input, first.n, y, window.x.Position(first.x, kx),
                                        window.x.stride, zeros_.data(), std::span(pointers, count));
                        }
                      }
                    });
  }

  const std::vector<float> zeros_;
};

}  // namespace

GemmConvolution::Method ImplicitGemm(const Layer& layer, const GemmVariant& variant) {
  const int64_t taps = layer.window.taps();
  const Gemm gemm(ProductShape(layer, taps, layer.group_inputs()), variant, layer.workers);
  return {gemm, gemm.EstimateSeconds(2 + 2 * static_cast<double>(taps)),
          sdk::Factory<ImplicitGemmKernel>(layer, gemm)};
}

void ImplicitGemmConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> layer = ParseFloatLayer(problem);
  if (!layer) return;
  for (const GemmVariant& variant : VariantsFor(problem, *layer)) {
    candidates.push_back(
        {.name = variant.Name("implicit_gemm"), .unusable_reason = StrideObjection(*layer)});
    // Merged groups would share the scale of their rounded inputs.
    const Layer merged = variant.rounding ? *layer : layer->WithGroupsMerged(variant.tile.columns);
    GemmConvolution::Declare(candidates.back(), problem, merged, ImplicitGemm(merged, variant));
  }
}

}  // namespace quern::cpu
