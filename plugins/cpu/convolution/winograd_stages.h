// Winograd's F(m, 3) for 3x3 filters. A block of tiles is transformed, multiplied and transformed
// back while it is in the cache. A tile that does not suit Winograd is multiplied directly.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/convolution/winograd_transforms.h"

namespace quern::cpu {

// Why Winograd cannot take this window, or empty.
std::string WinogradObjection(const sdk::Window& window);

// Cuts the tiles of some images into blocks, and a group's output channels into chunks that are
// multiplied and then transformed back. Sizes count floats.
struct WinogradBlocking {
  static constexpr int64_t kMaxBlockTiles = 64, kChunkColumns = 64, kLineFloats = 16;

  // With blocks that suit one thread's cache.
  WinogradBlocking(const Layer& layer, int64_t m, int64_t images);

  // An odd number of lines apart, the points of a tile fall in different cache sets.
  int64_t InputPointStride() const { return CeilDiv(tiles, blocks) * padded_depth | kLineFloats; }
  int64_t ProductPointStride() const {
    return CeilDiv(tiles, blocks) * chunk_columns | kLineFloats;
  }
  int64_t FilterPointStride() const { return depth * tile.columns | kLineFloats; }
  // A transformed filter is [panel][point][input channel][column].
  int64_t PanelFloats() const { return points * FilterPointStride(); }
  // For one group.
  double ProductCycles() const;
  double TransformCycles() const;

  int64_t m, points;
  Tile tile;
  int64_t tile_rows, tile_columns, tiles, depth, padded_depth, panels, chunk_columns;
  int64_t blocks, chunks;
};

class WinogradStages {
 public:
  struct Block {
    // Tiles are numbered from the first of this sample.
    int64_t group, sample;
    Share tiles;
    // Laid out as the layer says.
    const float* input;
    float* output;
    // [point][tile][input channel]
    float* transformed;
    // For each tile, whether it is multiplied directly. TransformInput decides.
    bool* direct;
  };

  WinogradStages(Layer layer, const WinogradBlocking& blocking);

  const Layer& layer() const { return layer_; }

  void TransformFilter(const Call& call, int64_t sample, int64_t group, int64_t panel,
                       float* points) const;

  // Call these two while flushing subnormals.

  // Of one of the block's tiles.
  void TransformInput(const Block& block, int64_t index) const;
  // `filter` is the first of these panels.
  void FinishChunk(const Call& call, const float* filter, const Block& block, Share panels,
                   float* products) const;

 private:
  // The outputs of one tile that lie within the image.
  struct Extent {
    int64_t sample, top, left, height, width;
  };
  using Pixels = std::array<const float*, kMaxWinogradPoints>;

  Extent ExtentOf(const Block& block, const PixelCursor& tile) const;
  Extent ExtentOf(const Block& block, int64_t index) const;
  // The (m + 2)^2 input pixels behind them.
  Pixels InputsOf(const Block& block, const Extent& tile) const;
  void Multiply(const float* filter, const Block& block, Share panels, float* products) const;
  void MultiplyDirectly(const Call& call, const float* filter, const Block& block,
                        int64_t panel) const;
  // `product` is complete but for its rows.
  void MultiplyTile(const Call& call, const Block& block, const Extent& tile,
                    PanelProduct product) const;
  void TransformOutputs(const Call& call, const Block& block, sdk::Range channels,
                        const float* products) const;

  const Layer layer_;
  const WinogradBlocking blocking_;
  const WinogradTransforms transforms_;
  const int64_t input_point_stride_, product_point_stride_;
  const std::vector<float> zeros_;
};

}  // namespace quern::cpu
