#include "plugins/cpu/convolution/winograd_stages.h"

#include <algorithm>
#include <array>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/convolution/winograd_guard.h"
#include "plugins/cpu/copy/transpose.h"

namespace quern::cpu {

std::string WinogradObjection(const sdk::Window& window) {
  for (const sdk::WindowAxis& axis : {window.y, window.x}) {
    if (axis.taps != 3 || axis.stride != 1 || axis.dilation != 1)
      return "needs a 3x3 filter with stride 1 and no dilation";
  }
  return "";
}

WinogradBlocking::WinogradBlocking(const Layer& layer, int64_t m, int64_t images)
    : m(m),
      points((m + 2) * (m + 2)),
      tile(TilesFor(layer.group_outputs(), kChunkColumns)[0]),
      tile_rows(CeilDiv(layer.output.height, m)),
      tile_columns(CeilDiv(layer.output.width, m)),
      tiles(images * tile_rows * tile_columns),
      depth(layer.group_inputs()),
      padded_depth(RoundUp(depth, kLineFloats)),
      panels(CeilDiv(layer.group_outputs(), tile.columns)),
      chunk_columns(std::min(panels * tile.columns, kChunkColumns)),
      // Fewer than 24 tiles would wait for the filter to stream past.
      blocks(CeilDiv(tiles, std::clamp<int64_t>(
                                (56 << 10) / (points * (padded_depth + chunk_columns)), 24, 48))),
      chunks(CeilDiv(panels * tile.columns, kChunkColumns)) {}

double WinogradBlocking::ProductCycles() const {
  const int64_t rows = CeilDiv(tiles, blocks), register_tiles = CeilDiv(rows, tile.rows);
  const double step =
      std::max(Product(rows, tile.columns / VectorLanes(), 0.5), Product(register_tiles, 4));
  return Product(blocks, points, panels, Product(depth, step) + Product(register_tiles, 34));
}

double WinogradBlocking::TransformCycles() const {
  const int64_t vectors = CeilDiv(depth + panels * tile.columns, VectorLanes());
  return Product(tiles, points, 8 + Product(vectors, 2 + m / 2));
}

WinogradStages::WinogradStages(Layer layer, const WinogradBlocking& blocking)
    : layer_(std::move(layer)),
      blocking_(blocking),
      transforms_(WinogradTransformsFor(blocking.m)),
      input_point_stride_(blocking.InputPointStride()),
      product_point_stride_(blocking.ProductPointStride()),
      zeros_(blocking.depth) {}

void WinogradStages::TransformFilter(const Call& call, int64_t sample, int64_t group, int64_t panel,
                                     float* points) const {
  constexpr int64_t kDepth = 8;
  const Layer& c = layer_;
  const int64_t width = blocking_.tile.columns,
                columns = std::min(width, c.group_outputs() - panel * width);
  const int64_t channel = group * c.group_outputs() + panel * width;
  const float* filter = call.tensor(c.filter_index);
  const bool dense =
      c.TapOffset(0, 1) == 1 && c.TapOffset(1, 0) == 3 && c.filter.channel_stride == 9;
  // [input channel][tap][column]
  std::array<float, kDepth * 9 * WinogradBlocking::kChunkColumns> taps;
  if (columns < width) taps.fill(0);
  for (int64_t first = 0; first < blocking_.depth; first += kDepth) {
    const int64_t depth = std::min(kDepth, blocking_.depth - first);
    if (dense) {
      const float* from = filter + c.FilterOffset(sample, channel) + first * 9;
      Transpose(from, c.filter.batch_stride, columns, depth * 9, taps.data(), width);
      // Each column is a stream of its own, and they are too many for the hardware to follow.
      for (int64_t i = 0; i < columns; ++i) {
        for (int64_t line = 0; line < kDepth * 9; line += WinogradBlocking::kLineFloats)
          __builtin_prefetch(from + i * c.filter.batch_stride + kDepth * 9 + line, 0, 2);
      }
    }
    for (int64_t row = 0; row < depth * 9 && !dense; ++row) {
      const float* tap = filter + c.TapOffset(row % 9 / 3, row % 3);
      for (int64_t i = 0; i < columns; ++i)
        taps[row * width + i] =
            tap[c.FilterOffset(sample, channel + i) + c.FilterDepthOffset(first + row / 9)];
    }
    for (int64_t k = 0; k < depth; ++k)
      transforms_.filter(&taps[k * 9 * width], width, points + (first + k) * width,
                         blocking_.FilterPointStride());
  }
}

WinogradStages::Extent WinogradStages::ExtentOf(const Block& block, const PixelCursor& tile) const {
  const int64_t m = blocking_.m, top = tile.y * m, left = tile.x * m;
  return {block.sample + tile.n, top, left, std::min(m, layer_.output.height - top),
          std::min(m, layer_.output.width - left)};
}

WinogradStages::Extent WinogradStages::ExtentOf(const Block& block, int64_t index) const {
  return ExtentOf(
      block, PixelCursor(blocking_.tile_rows, blocking_.tile_columns, block.tiles.begin + index));
}

WinogradStages::Pixels WinogradStages::InputsOf(const Block& block, const Extent& tile) const {
  const sdk::Window& window = layer_.window;
  Pixels pixels;
  for (int64_t y = 0, side = blocking_.m + 2; y < side; ++y) {
    PointAlongRow(layer_.input, block.input + block.group * blocking_.depth, tile.sample,
                  window.y.Position(tile.top, y), window.x.Position(tile.left, 0), 1, zeros_.data(),
                  std::span(pixels).subspan(y * side, side));
  }
  return pixels;
}

void WinogradStages::TransformInput(const Block& block, int64_t index) const {
  const Extent tile = ExtentOf(block, index);
  const Pixels pixels = InputsOf(block, tile);
  const float squares =
      transforms_.input(pixels.data(), blocking_.depth,
                        block.transformed + index * blocking_.padded_depth, input_point_stride_);
  block.direct[index] =
      !SuitsWinograd({blocking_.m, pixels, blocking_.depth, tile.height, tile.width}, squares);
}

void WinogradStages::FinishChunk(const Call& call, const float* filter, const Block& block,
                                 Share panels, float* products) const {
  const int64_t direct = std::count(block.direct, block.direct + block.tiles.count, true);
  if (direct < block.tiles.count) Multiply(filter, block, panels, products);
  for (int64_t i = 0; i < panels.count && direct > 0; ++i)
    MultiplyDirectly(call, filter + i * blocking_.PanelFloats(), block, panels.begin + i);
  const int64_t end = std::min(panels.end() * blocking_.tile.columns, layer_.group_outputs());
  TransformOutputs(call, block, {panels.begin * blocking_.tile.columns, end}, products);
}

void WinogradStages::Multiply(const float* filter, const Block& block, Share panels,
                              float* products) const {
  std::array<const float*, WinogradBlocking::kMaxBlockTiles> inputs;
  std::array<float*, WinogradBlocking::kMaxBlockTiles> outputs;
  PointEvenly(inputs.data(), block.tiles.count, block.transformed, blocking_.padded_depth);
  PointEvenly(outputs.data(), block.tiles.count, products, blocking_.chunk_columns);
  PanelProduct product{.rows = block.tiles.count,
                       .inputs = inputs.data(),
                       .taps = 1,
                       .depth = blocking_.depth,
                       .next_weights = filter,
                       .columns = blocking_.tile.columns,
                       .outputs = outputs.data()};
  for (int64_t point = 0; point < blocking_.points; ++point) {
    product.input_offset = point * input_point_stride_;
    const int64_t next_point = point + 1 < blocking_.points
                                   ? (point + 1) * blocking_.FilterPointStride()
                                   : panels.count * blocking_.PanelFloats();
    for (int64_t i = 0; i < panels.count; ++i) {
      product.weights = product.next_weights;
      product.next_weights =
          i + 1 < panels.count ? product.weights + blocking_.PanelFloats() : filter + next_point;
      product.column = point * product_point_stride_ + i * blocking_.tile.columns;
      blocking_.tile.multiply(product);
    }
  }
}

void WinogradStages::TransformOutputs(const Call& call, const Block& block, sdk::Range channels,
                                      const float* products) const {
  const Layer& c = layer_;
  const int64_t first = block.group * c.group_outputs() + channels.begin;
  const float *bias = call.tensor(c.epilogue.bias), *addend = call.tensor(c.epilogue.addend);
  PixelCursor tile(blocking_.tile_rows, blocking_.tile_columns, block.tiles.begin);
  for (int64_t index = 0; index < block.tiles.count; ++index, tile.Advance()) {
    const auto [n, top, left, height, width] = ExtentOf(block, tile);
    float* corner = block.output + c.output.Offset(n, top, left, first);
    if (!block.direct[index]) {
      transforms_.output(
          {.products = products + index * blocking_.chunk_columns,
           .point_stride = product_point_stride_,
           .height = height,
           .width = width,
           .channels = channels.size(),
           .bias = bias ? bias + first : nullptr,
           .addend = {addend ? addend + c.addend.Offset(n, top, left, first) : nullptr,
                      c.addend.row_stride, c.addend.pixel_stride},
           .output = {corner, c.output.row_stride, c.output.pixel_stride},
           .clamp = c.epilogue.clamp});
    }
    for (int64_t y = 0; y < height && !c.tail.empty(); ++y) {
      const int64_t pixel = (n * c.output.height + top + y) * c.output.width + left;
      const Rows pixels = Rows::Of(corner + y * c.output.row_stride, c.output.pixel_stride);
      c.tail.Apply(call, {pixel, pixel + width}, {first, first + channels.size()}, pixels, pixels);
    }
  }
}

}  // namespace quern::cpu
