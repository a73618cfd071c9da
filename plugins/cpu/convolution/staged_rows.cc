// For inputs with few channels. Stages the image rows that a block needs, padded and channels-last,
// so that a whole filter row is one run of the sum: 21 floats instead of 3 for a 7x7 filter on RGB.
#include <algorithm>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/copy/transpose.h"

namespace quern::cpu {
namespace {

class StagedRowsKernel : public GemmConvolution {
 public:
  using GemmConvolution::GemmConvolution;

 private:
  void PointAtInputs(const Call& /*call*/, const float* input,
                     const RowBlock& block) const override {
    const sdk::Window& window = convolution_.window;
    const int64_t channels = convolution_.group_inputs();
    float* staged = block.scratch;
    ForEachImageRow(
        convolution_.output, block, [&](int64_t row, const PixelCursor& first, int64_t count) {
          const sdk::Range columns{window.x.Position(first.x, 0),
                                   window.x.Position(first.x + count - 1, window.x.taps)};
          for (int64_t ky = 0; ky < window.y.taps; ++ky, staged += columns.size() * channels) {
            Stage(input, first.n, window.y.Position(first.y, ky), columns, staged);
            PointEvenly(block.inputs + ky * block.count + row, count, staged,
                        window.x.stride * channels);
          }
        });
  }

  void Stage(const float* input, int64_t n, int64_t y, sdk::Range columns, float* staged) const {
    const sdk::Image image = convolution_.input;
    const int64_t channels = convolution_.group_inputs();
    const sdk::Range inside{std::max<int64_t>(columns.begin, 0),
                            std::min(columns.end, image.width)};
    const bool row_inside = y >= 0 && y < image.height;
    if (!row_inside || inside.size() < columns.size()) {
      std::fill_n(staged, columns.size() * channels, 0.0F);
    }
    if (!row_inside || inside.size() <= 0) return;
    const float* from = input + image.Offset(n, y, inside.begin);
    float* to = staged + (inside.begin - columns.begin) * channels;
    if (image.pixel_stride == 1)
      return Transpose(from, image.channel_stride, channels, inside.size(), to, channels);
    for (int64_t c = 0; c < channels; ++c, from += image.channel_stride, ++to) {
#pragma GCC unroll 4
      for (int64_t x = 0; x < inside.size(); ++x) to[x * channels] = from[x * image.pixel_stride];
    }
  }
};

}  // namespace

std::string StagedRowsObjection(const Layer& layer) {
  constexpr int64_t kMaxChannels = 16;
  const sdk::WindowAxis& x = layer.window.x;
  if (x.dilation != 1 || x.stride > x.taps)
    return "needs windows that cover each image row without gaps";
  if (layer.group_inputs() > kMaxChannels) return "needs at most 16 input channels a group";
  return StrideObjection(layer, /*gathers_input=*/true);
}

GemmConvolution::Method StagedRows(const Layer& layer, const GemmVariant& variant) {
  const sdk::Window& window = layer.window;
  const int64_t channels = layer.group_inputs();
  // Each pixel stages a stride's worth, and each image row that a block touches a window's worth.
  const int64_t column = window.y.taps * channels, ends = column * window.x.taps;
  const int64_t per_pixel = column * window.x.stride;
  const Gemm gemm(ProductShape(layer, window.y.taps, window.x.taps * channels), variant,
                  layer.workers, per_pixel + CeilDiv(ends, layer.output.width), 2 * ends);
  return {gemm, gemm.EstimateSeconds(6 + Product(per_pixel + window.y.taps, 1.2)),
          sdk::Factory<StagedRowsKernel>(layer, gemm)};
}

void StagedRowsConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> layer = ParseFloatLayer(problem);
  if (!layer) return;
  for (const GemmVariant& variant : VariantsFor(problem, *layer)) {
    if (variant.split != GemmVariant::Split::kRows) continue;
    candidates.push_back(
        {.name = variant.Name("staged_rows"), .unusable_reason = StagedRowsObjection(*layer)});
    if (!candidates.back().unusable_reason.empty()) continue;
    GemmConvolution::Declare(candidates.back(), problem, *layer, StagedRows(*layer, variant));
  }
}

}  // namespace quern::cpu
