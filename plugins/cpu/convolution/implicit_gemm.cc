// Multiplies straight from the image: each tap of each row points at a pixel, or at zeros.
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

class ImplicitGemm : public GemmConvolution {
 public:
  ImplicitGemm(const sdk::Convolution& convolution, const Gemm& gemm)
      : GemmConvolution(convolution, gemm), zeros_(convolution.group_inputs()) {}

 private:
  void PointAtInputs(const float* input, const RowBlock& block) const override {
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

void ImplicitGemmConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> convolution = ParseGemmConvolution(problem);
  if (!convolution) return;
  const GemmShape shape =
      ProductShape(*convolution, convolution->window.taps(), convolution->group_inputs());
  for (const GemmVariant& variant : GemmVariant::All()) {
    const Gemm gemm(shape, variant, problem.workers);
    candidates.push_back({
        .name = variant.Name("implicit_gemm"),
        .unusable_reason = StrideObjection(*convolution),
        .estimated_seconds = gemm.EstimateSeconds(2 + 2 * static_cast<double>(shape.taps)),
        .create = sdk::Factory<ImplicitGemm>(*convolution, gemm),
    });
    GemmConvolution::Declare(candidates.back(), problem, *convolution, gemm, variant.tile);
  }
}

}  // namespace quern::cpu
