// Winograd's F(m, 3) for 3x3 filters. A block of tiles is transformed, multiplied and transformed
// back while it is in the cache.
#include <algorithm>
#include <array>
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/convolution/winograd_transforms.h"

namespace quern::cpu {
namespace {

constexpr int64_t kMaxBlockTiles = 64;
constexpr int64_t kMaxPanelColumns = 64;
// Output channels that are multiplied before they are transformed back.
constexpr int64_t kChunkColumns = 64;
constexpr int64_t kLineFloats = 16;

// By tiles, each thread takes its own blocks through all three stages. By channels, the threads
// share a block and each reads only its own part of the filter, which suits small, deep layers.
enum class Split { kTiles, kChannels };

struct Blocking {
  Blocking(const sdk::Convolution& convolution, int64_t tile_outputs, Split split)
      : m(tile_outputs),
        points((m + 2) * (m + 2)),
        split(split),
        tile(Tiles()[0]),
        tile_rows(CeilDiv(convolution.output.height, m)),
        tile_columns(CeilDiv(convolution.output.width, m)),
        tiles(convolution.output.batch * tile_rows * tile_columns),
        depth(convolution.group_inputs()),
        padded_depth(RoundUp(depth, kLineFloats)),
        panels(CeilDiv(convolution.group_outputs(), tile.columns)),
        chunks(CeilDiv(panels * tile.columns, kChunkColumns)) {
    const int64_t workers = convolution.workers;
    if (split == Split::kTiles) {
      // Fewer tiles than this would wait for the filter to stream past.
      const int64_t wanted = std::clamp<int64_t>((56 << 10) / (points * padded_depth), 24, 48);
      blocks = std::min(tiles, RoundUp(CeilDiv(tiles, wanted), workers));
    } else {
      blocks = CeilDiv(tiles, kMaxBlockTiles);
      chunks = std::min(panels, RoundUp(chunks, workers));
    }
    const int64_t block_tiles = CeilDiv(tiles, blocks);
    // An odd number of lines apart, the points of a tile fall in different cache sets.
    input_point_stride = block_tiles * padded_depth | kLineFloats;
    product_point_stride = block_tiles * kChunkColumns | kLineFloats;
    transformed =
        (split == Split::kTiles ? per_worker : shared).Add<float>(points * input_point_stride);
    products = per_worker.Add<float>(points * product_point_stride);
  }

  int64_t PanelOffset(int64_t group, int64_t point, int64_t panel) const {
    return ((group * points + point) * panels + panel) * depth * tile.columns;
  }

  int64_t m, points;
  Split split;
  Tile tile;
  int64_t tile_rows, tile_columns, tiles, depth, padded_depth, panels, chunks;
  int64_t blocks, input_point_stride, product_point_stride;
  ScratchLayout shared, per_worker;
  Region<float> transformed, products;
};

class Winograd : public PackedKernel {
 public:
  Winograd(const sdk::Convolution& convolution, const Blocking& blocking)
      : convolution_(convolution),
        blocking_(blocking),
        transforms_(WinogradTransformsFor(blocking.m)),
        zeros_(blocking.depth) {}

 private:
  struct Block {
    int64_t group;
    Share tiles;
    // [point][tile][input channel]
    float* transformed;
  };

  void PackInto(const Call& call, std::byte* packed) const override {
    const sdk::Convolution& c = convolution_;
    const Blocking& b = blocking_;
    call.ParallelFor(c.groups * b.panels, [&](int64_t task, int64_t) {
      const int64_t group = task / b.panels, first = task % b.panels * b.tile.columns;
      const int64_t columns = std::min(b.tile.columns, c.group_outputs() - first);
      const float* filter = call.tensor(c.filter_index);
      float* panel = reinterpret_cast<float*>(packed) + b.PanelOffset(group, 0, task % b.panels);
      std::array<float, 9 * kMaxPanelColumns> taps{};
      for (int64_t k = 0; k < b.depth; ++k) {
        for (int64_t tap = 0; tap < 9; ++tap) {
          const float* from = filter + c.TapOffset(tap / 3, tap % 3) +
                              c.filter.Offset(group * c.group_outputs() + first, 0, 0, k);
          for (int64_t i = 0; i < columns; ++i) {
            taps[tap * b.tile.columns + i] = from[i * c.filter.batch_stride];
          }
        }
        transforms_.filter(taps.data(), b.tile.columns, panel + k * b.tile.columns,
                           b.PanelOffset(0, 1, 0));
      }
    });
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    const Blocking& b = blocking_;
    const auto* filter = reinterpret_cast<const float*>(packed);
    const auto scratch = [&](int64_t worker) {
      return workspace + b.shared.bytes() + worker * b.per_worker.bytes();
    };
    const auto block_in = [&](int64_t index, std::byte* memory) {
      return Block{index / b.blocks, Share(b.tiles, b.blocks, index % b.blocks),
                   b.transformed.In(memory)};
    };
    const int64_t blocks = convolution_.groups * b.blocks;
    if (b.split == Split::kTiles) {
      call.ParallelFor(blocks, [&](int64_t index, int64_t worker) {
        const Block block = block_in(index, scratch(worker));
        for (int64_t i = 0; i < block.tiles.count; ++i) TransformInput(call, block, i);
        for (int64_t chunk = 0; chunk < b.chunks; ++chunk) {
          FinishChunk(call, filter, block, chunk, b.products.In(scratch(worker)));
        }
      });
      return;
    }
    for (int64_t index = 0; index < blocks; ++index) {
      const Block block = block_in(index, workspace);
      call.ParallelFor(block.tiles.count,
                       [&](int64_t i, int64_t) { TransformInput(call, block, i); });
      call.ParallelFor(b.chunks, [&](int64_t chunk, int64_t worker) {
        FinishChunk(call, filter, block, chunk, b.products.In(scratch(worker)));
      });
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
      PointAlongRow(convolution_.input, input, tile.n, top + y, left, 1, zeros_.data(),
                    std::span(pixels).subspan(y * side, side));
    }
    transforms_.input(pixels.data(), b.depth, block.transformed + index * b.padded_depth,
                      b.input_point_stride);
  }

  void FinishChunk(const Call& call, const float* filter, const Block& block, int64_t chunk,
                   float* products) const {
    const Share panels(blocking_.panels, blocking_.chunks, chunk);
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
                         .next_weights = filter + b.PanelOffset(block.group, 0, panels.begin),
                         .columns = b.tile.columns,
                         .outputs = outputs.data()};
    for (int64_t point = 0; point < b.points; ++point) {
      product.input_offset = point * b.input_point_stride;
      for (int64_t i = 0; i < panels.count; ++i) {
        product.weights = product.next_weights;
        product.next_weights =
            i + 1 < panels.count
                ? product.weights + b.PanelOffset(0, 0, 1)
                : filter + b.PanelOffset(block.group, (point + 1) % b.points, panels.begin);
        product.column = point * b.product_point_stride + i * b.tile.columns;
        b.tile.multiply(product);
      }
    }
  }

  void TransformOutputs(const Call& call, const Block& block, sdk::Range channels,
                        const float* products) const {
    const sdk::Convolution& c = convolution_;
    const int64_t m = blocking_.m, first = block.group * c.group_outputs() + channels.begin;
    const float *bias = call.tensor(c.epilogue.bias), *addend = call.tensor(c.epilogue.addend);
    float* output = call.tensor(c.output_index);
    std::array<const float*, kMaxWinogradPoints> addends{};
    std::array<float*, kMaxWinogradPoints> outputs;
    PixelCursor tile(blocking_.tile_rows, blocking_.tile_columns, block.tiles.begin);
    for (int64_t index = 0; index < block.tiles.count; ++index, tile.Advance()) {
      int64_t i = 0;
      for (int64_t y = tile.y * m; y < (tile.y + 1) * m; ++y) {
        for (int64_t x = tile.x * m; x < (tile.x + 1) * m; ++x, ++i) {
          const bool inside = y < c.output.height && x < c.output.width;
          outputs[i] = inside ? output + c.output.Offset(tile.n, y, x, first) : nullptr;
          if (inside && addend) addends[i] = addend + c.addend.Offset(tile.n, y, x, first);
        }
      }
      transforms_.output({products + index * kChunkColumns, blocking_.product_point_stride,
                          channels.size(), bias ? bias + first : nullptr, addends.data(),
                          outputs.data(), c.epilogue.clamp});
    }
  }

  const sdk::Convolution convolution_;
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
  const double arithmetic = Product(convolution.groups, b.blocks, b.points, b.panels, panel);
  const int64_t transformed_vectors = CeilDiv(b.depth, lanes) + b.panels * vectors;
  const double transforms =
      Product(convolution.groups, b.tiles, b.points, 8 + Product(transformed_vectors, 2 + b.m / 2));
  const bool by_tiles = b.split == Split::kTiles;
  const double weights =
      Product(filter_bytes, by_tiles ? convolution.workers : 1) / kWeightBytesPerCycle;
  // Sharing a block sends it between the threads' caches.
  const double sharing =
      by_tiles ? 0 : Product(convolution.groups, b.tiles, b.points, b.depth, 0.5);
  const double cycles = std::max(arithmetic, weights) + 0.2 * std::min(arithmetic, weights);
  return Seconds(cycles + transforms + sharing, by_tiles ? convolution.groups * b.blocks : b.chunks,
                 convolution.workers);
}

std::string Objection(const sdk::Convolution& convolution) {
  for (const sdk::WindowAxis& axis : {convolution.window.y, convolution.window.x}) {
    if (axis.taps != 3 || axis.stride != 1 || axis.dilation != 1) {
      return "needs a 3x3 filter with stride 1 and no dilation";
    }
  }
  return StrideObjection(convolution);
}

}  // namespace

void WinogradConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> convolution = ParseFloatConvolution(problem);
  if (!convolution) return;
  for (int64_t m : {2, 4, 6}) {
    for (Split split : {Split::kTiles, Split::kChannels}) {
      Candidate& candidate = candidates.emplace_back(Candidate{
          .name =
              std::format("winograd_f{}_by_{}", m, split == Split::kTiles ? "tiles" : "channels"),
          .category = QUERN_CATEGORY_WINOGRAD,
          .unusable_reason = Objection(*convolution)});
      if (!candidate.unusable_reason.empty()) continue;
      const Blocking blocking(*convolution, m, split);
      const int64_t bytes =
          blocking.PanelOffset(convolution->groups, 0, 0) * int64_t{sizeof(float)};
      candidate.estimated_seconds = EstimateSeconds(*convolution, blocking, bytes);
      candidate.workspace_bytes =
          blocking.shared.bytes() + problem.workers * blocking.per_worker.bytes();
      if (convolution->epilogue.addend >= 0) {
        candidate.overwritable_inputs = uint64_t{1} << convolution->epilogue.addend;
      }
      candidate.create = sdk::Factory<Winograd>(*convolution, blocking);
      PackedKernel::Declare(candidate, problem, convolution->filter_index, bytes,
                            std::format("winograd m={} groups={} flipped={}", m,
                                        convolution->groups, convolution->flipped));
    }
  }
}

}  // namespace quern::cpu
