// Winograd's F(m, 3) for 3x3 filters. A block of tiles is transformed, multiplied and transformed
// back while it is in the cache.
#include <algorithm>
#include <array>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/convolution/winograd_transforms.h"
#include "plugins/cpu/copy/transpose.h"

namespace quern::cpu {
namespace {

constexpr int64_t kMaxBlockTiles = 64;
constexpr int64_t kMaxPanelColumns = 64;
// Output channels that are multiplied before they are transformed back.
constexpr int64_t kChunkColumns = 64;
constexpr int64_t kLineFloats = 16;

// By tiles, each thread takes its own blocks through all three stages. By channels, the threads
// share a block and each reads only its own part of the filter, which suits small, deep layers.
// By samples is for BatchConvBias: a thread transforms its sample's filter as it comes to need it.
enum class Split { kTiles, kChannels, kSamples };
constexpr std::string_view kSplitNames[] = {"tiles", "channels", "samples"};

struct Blocking {
  Blocking(const sdk::Convolution& convolution, int64_t tile_outputs, Split split)
      : m(tile_outputs),
        points((m + 2) * (m + 2)),
        split(split),
        tile(Tiles()[0]),
        tile_rows(CeilDiv(convolution.output.height, m)),
        tile_columns(CeilDiv(convolution.output.width, m)),
        tiles((split == Split::kSamples ? 1 : convolution.output.batch) * tile_rows * tile_columns),
        groups(split == Split::kSamples ? convolution.output.batch : convolution.groups),
        depth(convolution.group_inputs()),
        padded_depth(RoundUp(depth, kLineFloats)),
        panels(CeilDiv(convolution.group_outputs(), tile.columns)),
        chunks(CeilDiv(panels * tile.columns, kChunkColumns)) {
    const int64_t workers = convolution.workers;
    if (split != Split::kChannels) {
      // Fewer tiles than this would wait for the filter to stream past.
      const int64_t wanted = std::clamp<int64_t>((56 << 10) / (points * padded_depth), 24, 48);
      blocks = CeilDiv(tiles, wanted);
      if (split == Split::kTiles) blocks = std::min(tiles, RoundUp(blocks, workers));
      if (UsesPanelsOnce()) chunks = panels;
    } else {
      blocks = CeilDiv(tiles, kMaxBlockTiles);
      chunks = std::min(panels, RoundUp(chunks, workers));
    }
    const int64_t block_tiles = CeilDiv(tiles, blocks);
    // An odd number of lines apart, the points of a tile fall in different cache sets.
    input_point_stride = block_tiles * padded_depth | kLineFloats;
    product_point_stride = block_tiles * kChunkColumns | kLineFloats;
    transformed =
        (split == Split::kChannels ? shared : per_worker).Add<float>(points * input_point_stride);
    products = per_worker.Add<float>(points * product_point_stride);
    if (split == Split::kSamples)
      filter = per_worker.Add<float>(PanelOffset(0, UsesPanelsOnce() ? 1 : panels));
  }

  bool UsesPanelsOnce() const { return split == Split::kSamples && blocks == 1; }
  // The filter is [group][panel][point][input channel][column].
  int64_t FilterPointStride() const { return depth * tile.columns | kLineFloats; }
  int64_t PanelOffset(int64_t group, int64_t panel) const {
    return (group * panels + panel) * points * FilterPointStride();
  }

  int64_t m, points;
  Split split;
  Tile tile;
  int64_t tile_rows, tile_columns, tiles, groups, depth, padded_depth, panels, chunks;
  int64_t blocks, input_point_stride, product_point_stride;
  ScratchLayout shared, per_worker;
  Region<float> transformed, products, filter;
};

class Winograd : public PackedKernel {
 public:
  Winograd(const Layer& convolution, const Blocking& blocking)
      : convolution_(convolution),
        blocking_(blocking),
        transforms_(WinogradTransformsFor(blocking.m)),
        zeros_(blocking.depth) {}

 private:
  struct Block {
    // Tiles are numbered from the first of this sample.
    int64_t group, sample;
    Share tiles;
    // [point][tile][input channel]
    float* transformed;
  };

  void PackInto(const Call& call, std::byte* packed) const override {
    const Blocking& b = blocking_;
    call.ParallelFor(b.groups * b.panels, [&](int64_t task, int64_t) {
      TransformFilter(call, 0, task / b.panels, task % b.panels,
                      reinterpret_cast<float*>(packed) + b.PanelOffset(0, task));
    });
  }

  void TransformFilter(const Call& call, int64_t sample, int64_t group, int64_t panel,
                       float* points) const {
    constexpr int64_t kDepth = 8;
    const Layer& c = convolution_;
    const Blocking& b = blocking_;
    const int64_t width = b.tile.columns,
                  columns = std::min(width, c.group_outputs() - panel * width);
    const float* filter = call.tensor(c.filter_index) +
                          c.FilterOffset(sample, group * c.group_outputs() + panel * width);
    const bool dense =
        c.TapOffset(0, 1) == 1 && c.TapOffset(1, 0) == 3 && c.filter.channel_stride == 9;
    // [input channel][tap][column]
    std::array<float, kDepth * 9 * kMaxPanelColumns> taps;
    if (columns < width) taps.fill(0);
    for (int64_t first = 0; first < b.depth; first += kDepth) {
      const int64_t depth = std::min(kDepth, b.depth - first);
      if (dense)
        Transpose(filter + first * 9, c.filter.batch_stride, columns, depth * 9, taps.data(),
                  width);
      for (int64_t row = 0; row < depth * 9 && !dense; ++row) {
        const float* from =
            filter + c.FilterDepthOffset(first + row / 9) + c.TapOffset(row % 9 / 3, row % 3);
        for (int64_t i = 0; i < columns; ++i)
          taps[row * width + i] = from[i * c.filter.batch_stride];
      }
      for (int64_t k = 0; k < depth; ++k)
        transforms_.filter(&taps[k * 9 * width], width, points + (first + k) * width,
                           b.FilterPointStride());
    }
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const Blocking& b = blocking_;
    const auto scratch = [&](int64_t worker) {
      return workspace + b.shared.bytes() + worker * b.per_worker.bytes();
    };
    const auto block_in = [&](int64_t index, std::byte* memory) {
      return Block{index / b.blocks, 0, Share(b.tiles, b.blocks, index % b.blocks),
                   b.transformed.In(memory)};
    };
    const auto finish = [&](const Block& block, int64_t chunk, int64_t worker) {
      const Share panels(b.panels, b.chunks, chunk);
      FinishChunk(call,
                  reinterpret_cast<const float*>(packed) + b.PanelOffset(block.group, panels.begin),
                  block, panels, b.products.In(scratch(worker)));
    };
    if (b.split == Split::kSamples) {
      call.ParallelFor(b.groups, [&](int64_t sample, int64_t worker) {
        RunSample(call, sample, scratch(worker));
      });
    } else if (b.split == Split::kTiles) {
      call.ParallelFor(b.groups * b.blocks, [&](int64_t index, int64_t worker) {
        const Block block = block_in(index, scratch(worker));
        for (int64_t i = 0; i < block.tiles.count; ++i) TransformInput(call, block, i);
        for (int64_t chunk = 0; chunk < b.chunks; ++chunk) finish(block, chunk, worker);
      });
    } else {
      for (int64_t index = 0; index < b.groups * b.blocks; ++index) {
        const Block block = block_in(index, workspace);
        call.ParallelFor(block.tiles.count,
                         [&](int64_t i, int64_t) { TransformInput(call, block, i); });
        call.ParallelFor(b.chunks,
                         [&](int64_t chunk, int64_t worker) { finish(block, chunk, worker); });
      }
    }
  }

  void RunSample(const Call& call, int64_t sample, std::byte* scratch) const {
    const Blocking& b = blocking_;
    for (int64_t index = 0; index < b.blocks; ++index) {
      const Block block{0, sample, Share(b.tiles, b.blocks, index), b.transformed.In(scratch)};
      for (int64_t i = 0; i < block.tiles.count; ++i) TransformInput(call, block, i);
      for (int64_t chunk = 0; chunk < b.chunks; ++chunk) {
        const Share panels(b.panels, b.chunks, chunk);
        float* filter =
            b.filter.In(scratch) + b.PanelOffset(0, b.UsesPanelsOnce() ? 0 : panels.begin);
        for (int64_t i = 0; i < panels.count && index == 0; ++i)
          TransformFilter(call, sample, 0, panels.begin + i, filter + b.PanelOffset(0, i));
        FinishChunk(call, filter, block, panels, b.products.In(scratch));
      }
    }
  }

  void TransformInput(const Call& call, const Block& block, int64_t index) const {
    const Blocking& b = blocking_;
    const PixelCursor tile(b.tile_rows, b.tile_columns, block.tiles.begin + index);
    const float* input = call.tensor(convolution_.input_index) + block.group * b.depth;
    const int64_t top = tile.y * b.m - convolution_.window.y.pad_begin;
    const int64_t left = tile.x * b.m - convolution_.window.x.pad_begin;
    std::array<const float*, kMaxWinogradPoints> pixels;
    for (int64_t y = 0, side = b.m + 2; y < side; ++y) {
      PointAlongRow(convolution_.input, input, block.sample + tile.n, top + y, left, 1,
                    zeros_.data(), std::span(pixels).subspan(y * side, side));
    }
    transforms_.input(pixels.data(), b.depth, block.transformed + index * b.padded_depth,
                      b.input_point_stride);
  }

  // `filter` is the first of these panels.
  void FinishChunk(const Call& call, const float* filter, const Block& block, Share panels,
                   float* products) const {
    Multiply(filter, block, panels, products);
    const int64_t first = panels.begin * blocking_.tile.columns;
    const sdk::Range channels{
        first, std::min(panels.end() * blocking_.tile.columns, convolution_.group_outputs())};
    TransformOutputs(call, block, channels, products);
  }

  void Multiply(const float* filter, const Block& block, Share panels, float* products) const {
    const Blocking& b = blocking_;
    std::array<const float*, kMaxBlockTiles> inputs;
    std::array<float*, kMaxBlockTiles> outputs;
    for (int64_t i = 0; i < block.tiles.count; ++i) {
      inputs[i] = block.transformed + i * b.padded_depth;
      outputs[i] = products + i * kChunkColumns;
    }
    PanelProduct product{.rows = block.tiles.count,
                         .inputs = inputs.data(),
                         .taps = 1,
                         .depth = b.depth,
                         .next_weights = filter,
                         .columns = b.tile.columns,
                         .outputs = outputs.data()};
    for (int64_t point = 0; point < b.points; ++point) {
      product.input_offset = point * b.input_point_stride;
      for (int64_t i = 0; i < panels.count; ++i) {
        product.weights = product.next_weights;
        product.next_weights =
            i + 1 < panels.count
                ? product.weights + b.PanelOffset(0, 1)
                : filter + (point + 1 < b.points ? (point + 1) * b.FilterPointStride()
                                                 : b.PanelOffset(0, panels.count));
        product.column = point * b.product_point_stride + i * b.tile.columns;
        b.tile.multiply(product);
      }
    }
  }

  void TransformOutputs(const Call& call, const Block& block, sdk::Range channels,
                        const float* products) const {
    const Layer& c = convolution_;
    const int64_t m = blocking_.m, first = block.group * c.group_outputs() + channels.begin;
    const float *bias = call.tensor(c.epilogue.bias), *addend = call.tensor(c.epilogue.addend);
    float* output = call.tensor(c.output_index);
    PixelCursor tile(blocking_.tile_rows, blocking_.tile_columns, block.tiles.begin);
    for (int64_t index = 0; index < block.tiles.count; ++index, tile.Advance()) {
      const int64_t n = block.sample + tile.n, top = tile.y * m, left = tile.x * m;
      const int64_t height = std::min(m, c.output.height - top),
                    width = std::min(m, c.output.width - left);
      float* corner = output + c.output.Offset(n, top, left, first);
      transforms_.output(
          {.products = products + index * kChunkColumns,
           .point_stride = blocking_.product_point_stride,
           .height = height,
           .width = width,
           .channels = channels.size(),
           .bias = bias ? bias + first : nullptr,
           .addend = {addend ? addend + c.addend.Offset(n, top, left, first) : nullptr,
                      c.addend.row_stride, c.addend.pixel_stride},
           .output = {corner, c.output.row_stride, c.output.pixel_stride},
           .clamp = c.epilogue.clamp});
      for (int64_t y = 0; y < height && !c.tail.empty(); ++y) {
        const int64_t pixel = (n * c.output.height + top + y) * c.output.width + left;
        const Rows pixels = Rows::Of(corner + y * c.output.row_stride, c.output.pixel_stride);
        c.tail.Apply(call, {pixel, pixel + width}, {first, first + channels.size()}, pixels,
                     pixels);
      }
    }
  }

  const Layer convolution_;
  const Blocking blocking_;
  const WinogradTransforms transforms_;
  const std::vector<float> zeros_;
};

double EstimateSeconds(const sdk::Convolution& convolution, const Blocking& b,
                       int64_t filter_bytes) {
  const int64_t lanes = VectorLanes(), vectors = b.tile.columns / lanes;
  const int64_t rows = CeilDiv(b.tiles, b.blocks), tiles = CeilDiv(rows, b.tile.rows);
  const double panel = Product(b.depth, std::max(Product(rows, vectors, 0.5), Product(tiles, 4))) +
                       Product(tiles, 34);
  const double arithmetic = Product(b.groups, b.blocks, b.points, b.panels, panel);
  const int64_t transformed_vectors = CeilDiv(b.depth, lanes) + b.panels * vectors;
  const double transforms =
      Product(b.groups, b.tiles, b.points, 8 + Product(transformed_vectors, 2 + b.m / 2));
  if (b.split == Split::kSamples) {
    const double filters = Product(b.PanelOffset(b.groups, 0), 0.8);
    return Seconds(arithmetic + transforms + filters, b.groups, convolution.workers);
  }
  const bool by_tiles = b.split == Split::kTiles;
  const double weights =
      Product(filter_bytes, by_tiles ? convolution.workers : 1) / kWeightBytesPerCycle;
  // Sharing a block sends it between the threads' caches.
  const double sharing = by_tiles ? 0 : Product(b.groups, b.tiles, b.points, b.depth, 0.5);
  const double cycles = std::max(arithmetic, weights) + 0.2 * std::min(arithmetic, weights);
  return Seconds(cycles + transforms + sharing, by_tiles ? b.groups * b.blocks : b.chunks,
                 convolution.workers);
}

std::string Objection(const Layer& convolution) {
  for (const sdk::WindowAxis& axis : {convolution.window.y, convolution.window.x}) {
    if (axis.taps != 3 || axis.stride != 1 || axis.dilation != 1) {
      return "needs a 3x3 filter with stride 1 and no dilation";
    }
  }
  return StrideObjection(convolution);
}

}  // namespace

void WinogradConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> convolution = ParseFloatLayer(problem);
  if (!convolution) return;
  for (int64_t m : {2, 4, 6}) {
    for (Split split : {Split::kTiles, Split::kChannels, Split::kSamples}) {
      if (convolution->per_sample != (split == Split::kSamples)) continue;
      Candidate& candidate = candidates.emplace_back(Candidate{
          .name = std::format("winograd_f{}_by_{}", m, kSplitNames[static_cast<int>(split)]),
          .category = QUERN_CATEGORY_WINOGRAD,
          .unusable_reason = Objection(*convolution)});
      if (!candidate.unusable_reason.empty()) continue;
      const Blocking blocking(*convolution, m, split);
      const int64_t bytes = blocking.PanelOffset(blocking.groups, 0) * int64_t{sizeof(float)};
      candidate.estimated_seconds = EstimateSeconds(*convolution, blocking, bytes);
      candidate.workspace_bytes =
          blocking.shared.bytes() + problem.workers * blocking.per_worker.bytes();
      candidate.overwritable_inputs = convolution->OverwritableInputs();
      candidate.create = sdk::Factory<Winograd>(*convolution, blocking);
      if (split == Split::kSamples) continue;
      PackedKernel::Declare(candidate, problem, convolution->filter_index, bytes,
                            std::format("winograd m={} groups={} flipped={}", m,
                                        convolution->groups, convolution->flipped));
    }
  }
}

}  // namespace quern::cpu
