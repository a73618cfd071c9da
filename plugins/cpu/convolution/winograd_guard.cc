#include "plugins/cpu/convolution/winograd_guard.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "plugins/cpu/common/magnitudes.h"
#include "plugins/cpu/convolution/winograd_transforms.h"

namespace quern::cpu {
namespace {

std::span<const float> PixelOf(const WinogradInputTile& tile, int64_t y, int64_t x) {
  return {tile.pixels[y * (tile.m + 2) + x], static_cast<size_t>(tile.channels)};
}

// How many times a tile's largest input may exceed that of any of its windows. In a search with one
// channel and dense inputs of random sign, the worst errors for m = 2, 4 and 6 were 6e-7, 5e-6 and
// 5e-5 of the tile's largest input.
float MaxContrast(const WinogradInputTile& tile, std::span<const float> pixel, float magnitude) {
  // Errors mostly cancel over the channels. They add up where channels repeat one value, as a
  // mask's do, and a typical pixel shows whether they do.
  const auto repeats = static_cast<float>(CountWithMagnitude(pixel, magnitude));
  return (tile.m == 2 ? 1024.0F : tile.m == 4 ? 128.0F : 16.0F) / std::max(1.0F, repeats / 8);
}

// Nearly all tiles pass this test, which reads only four pixels. Every window holds one of them.
bool PlainlySuits(const WinogradInputTile& tile, float squares) {
  // Smaller squares may have vanished.
  if (!(squares > 1e-30F)) return false;
  const auto probes = [&](int64_t outputs) {
    return std::array{std::min<int64_t>(2, outputs), std::min(tile.m - 1, outputs)};
  };
  float weakest = INFINITY;
  std::span<const float> weakest_pixel;
  for (int64_t y : probes(tile.height)) {
    for (int64_t x : probes(tile.width)) {
      const float magnitude = LargestMagnitude(PixelOf(tile, y, x));
      if (magnitude >= weakest) continue;
      weakest = magnitude;
      weakest_pixel = PixelOf(tile, y, x);
    }
  }
  // The root is at least the largest input.
  return std::isfinite(squares) &&
         std::sqrt(squares) <= weakest * MaxContrast(tile, weakest_pixel, weakest);
}

}  // namespace

bool SuitsWinograd(const WinogradInputTile& tile, float squares) {
  if (PlainlySuits(tile, squares)) return true;
  const int64_t side = tile.m + 2;
  std::array<float, kMaxWinogradPoints> magnitudes{};
  for (int64_t i = 0; i < side * side; ++i) {
    magnitudes[i] = LargestMagnitude(PixelOf(tile, i / side, i % side));
    // The transforms amplify their inputs, and might overflow where the sum does not.
    if (!(magnitudes[i] < 1e30F)) return false;
  }
  const int64_t largest = std::ranges::max_element(magnitudes) - magnitudes.begin();
  const float contrast =
      MaxContrast(tile, PixelOf(tile, largest / side, largest % side), magnitudes[largest]);
  for (int64_t y = 0; y < tile.height; ++y) {
    for (int64_t x = 0; x < tile.width; ++x) {
      float window = 0;
      for (int64_t tap = 0; tap < 9; ++tap)
        window = std::max(window, magnitudes[(y + tap / 3) * side + x + tap % 3]);
      if (window * contrast < magnitudes[largest]) return false;
    }
  }
  return true;
}

}  // namespace quern::cpu
