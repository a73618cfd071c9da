// The register tiles at the heart of every matrix product, convolution included.
#pragma once

#include <vector>

#include "plugins/sdk/epilogue.h"

namespace quern::cpu {

// A block of rows times one panel of packed weights. Rows are found through pointers, so they can
// lie in an image, in padding or in a buffer, and tiles can cross from one image row to the next.
struct PanelProduct {
  int64_t rows;
  // The sum runs over `taps` runs of `depth` floats. Run t of row r starts at
  // inputs[t * rows + r] + input_offset.
  const float* const* inputs;
  int64_t input_offset;
  int64_t taps;
  int64_t depth;
  // [taps * depth][Tile::columns], padded with zeros.
  const float* weights;
  // As many again are fetched from here into the cache meanwhile.
  const float* next_weights;

  // For c in [column, column + columns):
  //   outputs[r][c] = clamp(sum + bias[c] + addends[r][c])
  // `bias` and `addends` may be null, and `addends` may be `outputs`.
  int64_t column;
  int64_t columns;
  const float* bias;
  const float* const* addends;
  float* const* outputs;
  sdk::Clamp clamp;
  // For outputs or addends that may be far from the cache. The hardware cannot predict them.
  bool prefetches_rows = false;
  // Only for a Rounding: one for each row, and one for each column of the panel.
  const float *row_scales, *column_scales;
};

struct Tile {
  int64_t rows;
  int64_t columns;
  void (*multiply)(const PanelProduct&);
  // Cuts `depth` contiguous rows of a matrix into panels that are `panel_floats` apart.
  void (*pack)(const float* matrix, int64_t row_stride, int64_t depth, int64_t columns,
               float* panels, int64_t panel_floats);
  // Of a multiply-add, beside the best tile's.
  double cost = 1;
  // Of the packed weights.
  QuernDataType weight_type = QUERN_FLOAT32;
  // What the weights of one term take.
  int64_t term_floats = columns;
};

// The two that suit a matrix of this width best, the better first. If `divides` is not 0, their
// columns divide it.
std::vector<Tile> TilesFor(int64_t columns, int64_t divides = 0);

// One row has as many sums as the tile is wide, and each waits for its last step. So this is the
// widest, for weights that are in the cache.
Tile OneRowTile();

// The same product with integers in the floats' bits. An input or a weight is a pair of int16, a
// sum is an int32 that takes in both products exactly, a bias is an int32 too, and there is no
// clamp.
Tile IntegerTile();

// A float32 product whose weights stay in float16 or bfloat16, and are widened in registers. It has
// no `pack`.
Tile NarrowTile(QuernDataType weight_type);
// Where it wants a column among the weights of a term.
int64_t NarrowPlace(const Tile& tile, int64_t column);

}  // namespace quern::cpu
