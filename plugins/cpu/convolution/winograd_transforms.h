// The three transforms of Winograd's F(m, 3) in two dimensions. A tile of (m + 2)^2 inputs gives
// m^2 outputs with one multiplication at each of its (m + 2)^2 points.
#pragma once

#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

inline constexpr int64_t kMaxWinogradPoints = 64;

struct WinogradOutputTile {
  template <typename T>
  struct Pixels {
    T* first;
    int64_t row_stride, pixel_stride;
  };

  // Point p of channel c is at products[p * point_stride + c], readable in whole vectors.
  const float* products;
  int64_t point_stride;
  // How much of the tile lies within the image.
  int64_t height, width, channels;
  // Each of these starts at the first channel. The first two may be null.
  const float* bias;
  Pixels<const float> addend;
  Pixels<float> output;
  sdk::Clamp clamp;
};

struct WinogradTransforms {
  // Tap t of filter c is at taps[t * count + c]. `count` is a whole number of vectors.
  void (*filter)(const float* taps, int64_t count, float* points, int64_t point_stride);
  // Undoes `filter`, to within 2^-20 of the sum of a filter's magnitudes. Here tap t of filter c is
  // at taps[t * tap_stride + c].
  void (*taps)(const float* points, int64_t point_stride, int64_t count, float* taps,
               int64_t tap_stride);
  // Writes whole vectors. Returns the largest sum of squares that a channel has over the tile.
  float (*input)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  void (*output)(const WinogradOutputTile& tile);
};

// For m = 2, 4 or 6.
WinogradTransforms WinogradTransformsFor(int64_t m);

}  // namespace quern::cpu
