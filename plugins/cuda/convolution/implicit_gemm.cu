// A float convolution as tiles of pixels by output channels, read straight from the image. It is
// the float form of BatchConvBias, where each sample is a product of its own.
#include "plugins/cuda/common/tiles.cuh"
#include "plugins/cuda/convolution/arranged_filter.h"
#include "plugins/cuda/convolution/ending.cuh"

namespace quern::cuda {
namespace {

constexpr int kTileChannels = 64;

struct Geometry {
  explicit Geometry(const sdk::Convolution& c)
      : strides(c.input),
        rows(c.window.y, c.input.height),
        columns(c.window.x, c.input.width),
        pixels(
            static_cast<int>(c.per_sample ? c.output.height * c.output.width : c.output.pixels())),
        inputs(static_cast<int>(c.group_inputs())),
        outputs(static_cast<int>(c.group_outputs())),
        depth(static_cast<int>(c.window.taps() * inputs)),
        by_width(c.output.width),
        by_height(c.output.height),
        by_inputs(inputs),
        by_column_taps(columns.taps),
        by_channel_tiles(CeilDiv(outputs, kTileChannels)),
        by_pixel_tiles(CeilDiv(pixels, kTileRows)),
        per_sample(c.per_sample),
        blocks(CeilDiv(outputs, kTileChannels) * CeilDiv(pixels, kTileRows) *
               (per_sample ? c.output.batch : c.groups)) {}

  constexpr Position Locate(int sample, int pixel) const {
    const int x = by_width.Split(pixel), y = by_height.Split(pixel);
    return {sample + pixel, y, x, 0};
  }

  Strides strides;
  Slide rows, columns;
  // Of one product.
  int pixels, inputs, outputs, depth;
  Divisor by_width, by_height, by_inputs, by_column_taps, by_channel_tiles, by_pixel_tiles;
  bool per_sample;
  int64_t blocks;
};

// A line is the patch behind one output pixel, tap by tap.
template <typename T>
struct Patches : FetchedAlongDepth<float, kTileRows> {
  __device__ Patches(const Geometry& geometry, const T* group_input, int sample, int first_pixel)
      : g(geometry), input(group_input) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // Lines past the end repeat the last, and their sums are dropped.
      at[i] = g.Locate(sample, std::min(first_pixel + Line(i), g.pixels - 1));
    }
  }

  __device__ void Fetch(int first) {
    int ky = first + Depth(0);
    const int channel = g.by_inputs.Split(ky), kx = g.by_column_taps.Split(ky);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int y = g.rows.Source(at[i].y, ky), x = g.columns.Source(at[i].x, kx);
      const bool inside = ky < g.rows.taps && g.rows.Covers(y) && g.columns.Covers(x);
      words[i] = inside ? static_cast<float>(input[g.strides.Offset({at[i].n, y, x, channel})]) : 0;
    }
  }

  const Geometry& g;
  const T* input;
  Position at[kCount];
};

template <typename T>
struct ConvolveTile {
  static constexpr int kThreads = kTileThreads;
  using Product = TileProduct<float, kTileChannels>;

  __device__ void operator()() const {
    int product_index = static_cast<int>(blockIdx.x);
    const int first_channel = g.by_channel_tiles.Split(product_index) * kTileChannels;
    const int first_pixel = g.by_pixel_tiles.Split(product_index) * kTileRows;
    const int sample = g.per_sample ? product_index : 0, group = g.per_sample ? 0 : product_index;
    Product product;
    product.Accumulate(
        g.depth, Patches<T>(g, input + group * g.inputs * g.strides.channel, sample, first_pixel),
        DenseOperand<float, T, kTileChannels>(
            filter + (product_index * g.outputs + first_channel) * g.depth,
            g.outputs - first_channel, g.depth));
#pragma unroll
    for (int i = 0; i < Product::kRowsEach; ++i) {
      const int pixel = first_pixel + Product::Row(i);
      Position at = g.Locate(sample, pixel);
#pragma unroll
      for (int j = 0; j < Product::kColumnsEach; ++j) {
        const int channel = first_channel + Product::Column(j);
        at.channel = group * g.outputs + channel;
        if (pixel < g.pixels && channel < g.outputs)
          finisher.template Finish<1>(at, {product.sum(i, j)});
      }
    }
  }

  const T *input, *filter;
  Geometry g;
  Finisher<T> finisher;
};

}  // namespace

void ImplicitGemmConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> parsed = sdk::Convolution::ParseAny(problem);
  // With one output channel in each of many groups, its tiles would be all but empty.
  if (!parsed || !IsAllFloat(problem) || parsed->transposed ||
      (parsed->groups > 1 && parsed->group_outputs() == 1)) {
    return;
  }
  const sdk::Convolution& c = *parsed;
  const ArrangedFilter filter(problem, c, ArrangedFilter::Order::kChannelsLast);
  const auto run = [filter, input = c.input_index, geometry = Geometry(c),
                    ending = Ending(problem, c)](const Call& call) {
    WithFloatType(ending.type, [&]<typename T>() {
      Launch(call, geometry.blocks,
             ConvolveTile<T>{call.tensor<T>(input), static_cast<const T*>(filter.Get(call)),
                             geometry, Finisher<T>(ending, call)});
    });
  };
  Candidate& candidate = AddCandidate(candidates, "implicit_gemm", run, filter.Packer());
  filter.Declare(candidate);
  candidate.estimated_seconds = 2 * LeastSeconds(problem, Operations(c), kPlainRate);
}

}  // namespace quern::cuda
