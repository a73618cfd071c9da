// The register tiles of products whose weights have 4 or 8 bits, with a scale for each block of a
// column.
#pragma once

#include <cmath>
#include <cstddef>
#include <string_view>
#include <vector>

#include "plugins/cpu/quantized/destination.h"

namespace quern::cpu {

// A strip of packed weights is a row of blocks, and each block has these for the strip's columns:
//   uint32 words[terms * bits / 32][columns];  float scales[columns];  zero points[columns].
// Byte j of a word holds its term j. With 4 bits, it also holds term j + 4 in its upper half.
struct BlockFormat {
  // A zero point that is absent is the middle of the range.
  enum class Zeros { kAbsent, kBytes, kFloats };

  int64_t words() const { return terms * bits / 32; }
  int64_t ScalesOffset(int64_t columns) const { return words() * columns * 4; }
  int64_t ZerosOffset(int64_t columns) const { return ScalesOffset(columns) + columns * 4; }
  int64_t BlockBytes(int64_t columns) const {
    return ZerosOffset(columns) + columns * (zeros == Zeros::kFloats  ? 4
                                             : zeros == Zeros::kBytes ? 1
                                                                      : 0);
  }

  int64_t bits;
  // Of a block. It is a multiple of 8.
  int64_t terms;
  int64_t blocks;
  Zeros zeros;
};

// How a block of a row is rounded to int8, given the largest of its magnitudes.
struct BlockRounding {
  explicit BlockRounding(float peak)
      : scale(std::isfinite(peak) ? peak / 127 : NAN),
        inverse(std::isfinite(peak) && std::isfinite(127 / peak) ? 127 / peak : 0) {}

  // If `inverse` is 0, so are all the integers.
  float scale, inverse;
};

// Some staged rows times one panel of strips.
struct BlockProduct {
  BlockFormat format;
  const std::byte* inputs;
  int64_t row_bytes;
  const std::byte* weights;
  int64_t strip_bytes;
  Destination destination;
};

// It multiplies straight from the packed weights.
struct BlockTile {
  std::string_view name;
  int64_t rows, strip_columns;
  // The most strips in a panel.
  int64_t strips;
  // Of a staged row: for each term, and for each block.
  int64_t term_bytes, block_bytes;
  // For a term of one row and one vector of columns.
  double cycles;

  // `row` has `depth` floats, and is padded with zeros to whole blocks.
  void (*stage)(const float* row, int64_t depth, const BlockFormat&, std::byte* staged);
  void (*multiply)(const BlockProduct&);
};

// It keeps the rows in float32.
BlockTile FloatBlockTile();
// These round each block of a row to int8. The fastest comes first.
std::vector<BlockTile> IntegerBlockTiles();

// Writes a strip's real weights for some terms, of which the first is a multiple of 8, as
// [terms, rounded up to 8][stride].
void ExpandStrip(const BlockFormat& format, const std::byte* strip, int64_t first, int64_t terms,
                 float* to, int64_t stride);

}  // namespace quern::cpu
