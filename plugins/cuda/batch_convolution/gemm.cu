// A 1x1 filter with no stride or padding, where a pixel's depth is its own channel blocks.
#include "plugins/cuda/batch_convolution/dot_product.cuh"

namespace quern::cuda {
namespace {

struct PlainImage {
  struct Pixels : FetchedAcrossLines<int> {
    // A pixel past the end repeats the last, and its sums are dropped.
    __device__ Pixels(const PlainImage& whole, int sample, int pixel) : image(whole) {
      Position at{sample, std::min(pixel, image.pixels - 1), 0, 0};
      at.x = image.by_width.Split(at.y);
      first_block = image.words + image.strides.Offset(at);
    }

    __device__ void Fetch(int first) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        words[i] = first + i < image.blocks ? first_block[(first + i) * image.strides.channel] : 0;
    }

    const PlainImage& image;
    const int* first_block;
  };

  const int* words;
  Strides strides;
  int pixels, blocks;
  Divisor by_width;
};

bool IsPointwise(const sdk::WindowAxis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
}

}  // namespace

void GemmDotProduct(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> parsed = sdk::Convolution::ParsePerSample(problem);
  if (!parsed || !parsed->input.blocked) return;
  const sdk::Convolution& c = *parsed;
  const auto run = [c, requantize = sdk::Requantization(problem, c)](const Call& call) {
    DotProductTile<PlainImage>::Run(
        call, c, requantize,
        {call.tensor<int>(c.input_index), WordStrides(c.input),
         static_cast<int>(c.input.height * c.input.width), static_cast<int>(c.input.channels / 4),
         Divisor(c.input.width)});
  };
  Candidate& candidate = AddCandidate(candidates, "BATCH_CONV_BIAS_INT8_NCHW4_GEMM_DOTPROD", run);
  candidate.category = QUERN_CATEGORY_MATMUL;
  candidate.estimated_seconds = LeastSeconds(problem, Operations(c), 2 * kPlainRate);
  candidate.unusable_reason = IsPointwise(c.window.y) && IsPointwise(c.window.x)
                                  ? DotProductRefusal(problem, c)
                                  : "needs a 1x1 filter with no stride or padding";
}

}  // namespace quern::cuda
