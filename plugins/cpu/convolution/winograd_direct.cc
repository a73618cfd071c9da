// The tiles that do not suit Winograd. They are rare, so the filter's taps are not kept for them
// but recovered from its transform, a few input channels at a time.
#include <algorithm>
#include <array>

#include "plugins/cpu/convolution/winograd_stages.h"

namespace quern::cpu {

void WinogradStages::MultiplyDirectly(const Call& call, const float* filter, const Block& block,
                                      int64_t panel) const {
  constexpr int64_t kDepth = 16;
  const int64_t width = blocking_.tile.columns, channel = block.group * layer_.group_outputs();
  const float* bias = call.tensor(layer_.epilogue.bias);
  // [tap][input channel][column]
  alignas(QUERN_ALIGNMENT) std::array<float, 9 * kDepth * WinogradBlocking::kChunkColumns> taps;
  for (int64_t first = 0; first < blocking_.depth; first += kDepth) {
    const int64_t depth = std::min(kDepth, blocking_.depth - first);
    transforms_.taps(filter + first * width, blocking_.FilterPointStride(), depth * width,
                     taps.data(), depth * width);
    const PanelProduct product{
        .input_offset = first,
        .taps = 9,
        .depth = depth,
        .weights = taps.data(),
        .next_weights = taps.data(),
        .column = panel * width,
        .columns = std::min(width, layer_.group_outputs() - panel * width),
        .bias = first == 0 && bias != nullptr ? bias + channel : nullptr,
        .clamp = first + depth == blocking_.depth ? layer_.epilogue.clamp : sdk::Clamp()};
    for (int64_t index = 0; index < block.tiles.count; ++index) {
      if (block.direct[index]) MultiplyTile(call, block, ExtentOf(block, index), product);
    }
  }
}

void WinogradStages::MultiplyTile(const Call& call, const Block& block, const Extent& tile,
                                  PanelProduct product) const {
  const Pixels pixels = InputsOf(block, tile);
  const int64_t rows = tile.height * tile.width, channel = block.group * layer_.group_outputs();
  const float* addend = call.tensor(layer_.epilogue.addend);
  std::array<const float*, 9 * kMaxWinogradPoints> inputs;
  Pixels addends;
  std::array<float*, kMaxWinogradPoints> outputs;
  for (int64_t y = 0, row = 0; y < tile.height; ++y) {
    for (int64_t x = 0; x < tile.width; ++x, ++row) {
      for (int64_t tap = 0; tap < 9; ++tap)
        inputs[tap * rows + row] = pixels[(y + tap / 3) * (blocking_.m + 2) + x + tap % 3];
      const auto offset = [&](const sdk::Image& image) {
        return image.Offset(tile.sample, tile.top + y, tile.left + x, channel);
      };
      outputs[row] = block.output + offset(layer_.output);
      if (addend != nullptr) addends[row] = addend + offset(layer_.addend);
    }
  }
  product.rows = rows;
  product.inputs = inputs.data();
  product.outputs = outputs.data();
  // Later input channels add to what the earlier ones left in the output.
  if (product.input_offset > 0) {
    product.addends = outputs.data();
  } else if (addend != nullptr) {
    product.addends = addends.data();
  }
  blocking_.tile.multiply(product);
}

}  // namespace quern::cpu
