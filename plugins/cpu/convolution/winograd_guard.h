// Winograd's rounding errors scale with the largest input of a whole tile, and one input that is
// not finite spoils all its outputs. But an output must depend on its own window alone: its error
// stays under a thousandth of the sum of its weights' magnitudes times the largest input in that
// window.
#pragma once

#include <cstdint>
#include <span>

namespace quern::cpu {

struct WinogradInputTile {
  int64_t m;
  // (m + 2)^2 of them, in row-major order.
  std::span<const float* const> pixels;
  int64_t channels;
  // How many of its outputs lie within the image.
  int64_t height, width;
};

// Whether F(m, 3) keeps that bound for every output of the tile. `squares` is what the input
// transform returned for it.
bool SuitsWinograd(const WinogradInputTile& tile, float squares);

}  // namespace quern::cpu
