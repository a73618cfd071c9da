// Any filter. A first kernel writes where each tap of each output pixel reads, or -1 in the
// padding, into the workspace. All samples and channels share that table.
#include "plugins/cuda/batch_convolution/dot_product.cuh"

namespace quern::cuda {
namespace {

// Whole tiles, so that the product needs no check for the last pixel.
int64_t TableWidth(const sdk::Convolution& c) {
  return RoundUp(c.output.height * c.output.width, kTilePixels);
}

struct WriteOffset {
  __device__ void operator()(int index) const {
    int ky = index, output_y = by_table_width.Split(ky);
    const bool exists = output_y < pixels;
    const int kx = by_column_taps.Split(ky), output_x = by_width.Split(output_y);
    const int y = exists ? rows.Source(output_y, ky) : -1, x = columns.Source(output_x, kx);
    table[index] = rows.Covers(y) && columns.Covers(x) ? strides.Offset({0, y, x, 0}) : -1;
  }

  int* table;
  Strides strides;
  Slide rows, columns;
  int pixels;
  Divisor by_table_width, by_column_taps, by_width;
};

struct TabulatedImage {
  struct Pixels : FetchedAcrossLines<int> {
    __device__ Pixels(const TabulatedImage& whole, int sample, int pixel)
        : image(whole),
          sample_words(image.words + sample * image.strides.batch),
          offsets(image.table + pixel) {}

    // The depth runs through a block's taps and then the blocks, as the filter does.
    __device__ void Fetch(int first) {
      int block = first, tap = image.by_taps.Split(block);
#pragma unroll
      for (int& word : words) {
        const int offset = offsets[tap * image.table_width];
        word = offset >= 0 && block < image.blocks
                   ? sample_words[block * image.strides.channel + offset]
                   : 0;
        if (++tap == image.taps) {
          tap = 0;
          ++block;
        }
      }
    }

    const TabulatedImage& image;
    const int *sample_words, *offsets;
  };

  const int *words, *table;
  Strides strides;
  int table_width, blocks, taps;
  Divisor by_taps;
};

template <typename Product>
void RunWithTable(const Call& call, const sdk::Convolution& c,
                  const sdk::Requantization& requantize) {
  auto* table = reinterpret_cast<int*>(call.workspace());
  const Strides strides = WordStrides(c.input);
  const auto taps = static_cast<int>(c.window.taps()), width = static_cast<int>(TableWidth(c));
  LaunchForEach(call, int64_t{taps} * width,
                WriteOffset{table, strides, Slide(c.window.y, c.input.height),
                            Slide(c.window.x, c.input.width),
                            static_cast<int>(c.output.height * c.output.width), Divisor(width),
                            Divisor(c.window.x.taps), Divisor(c.output.width)});
  DotProductTile<TabulatedImage, Product>::Run(
      call, c, requantize,
      {call.tensor<int>(c.input_index), table, strides, width,
       static_cast<int>(c.input.channels / 4), taps, Divisor(taps)});
}

}  // namespace

void ImplicitGemmPrecomputedDotProduct(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> parsed = sdk::Convolution::ParsePerSample(problem);
  if (!parsed || !parsed->input.blocked) return;
  const sdk::Convolution& c = *parsed;
  const auto add = [&](const char* name, auto run, double rate) {
    Candidate& candidate = AddCandidate(
        candidates, name, [c, run, requantize = sdk::Requantization(problem, c)](const Call& call) {
          run(call, c, requantize);
        });
    candidate.workspace_bytes = c.window.taps() * TableWidth(c) * int64_t{sizeof(int)};
    candidate.estimated_seconds = 1.3 * LeastSeconds(problem, Operations(c), rate);
    candidate.unusable_reason = candidate.workspace_bytes <= INT32_MAX
                                    ? DotProductRefusal(problem, c)
                                    : "would need too large a table";
  };
  add("BATCH_CONV_BIAS_INT8_NCHW4_IMPLICIT_GEMM_PRECOMP_DOTPROD",
      RunWithTable<TileProduct<int, kTilePixels>>, 2 * kPlainRate);
  add("BATCH_CONV_BIAS_INT8_NCHW4_IMPLICIT_GEMM_PRECOMP_WMMA",
      RunWithTable<TensorCoreProduct<kTilePixels>>, kTensorCoreRate);
}

}  // namespace quern::cuda
