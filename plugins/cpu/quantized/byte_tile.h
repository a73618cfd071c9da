// The register tiles of exact products of uint8 rows and int8 weights.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "plugins/cpu/quantized/destination.h"

namespace quern::cpu {

// No panel of any tile is wider.
inline constexpr int64_t kMaxBytePanelColumns = 256;

// Some rows times one panel. The sum is taken a quad, or four terms, at a time.
struct ByteProduct {
  // Run t of row r starts at inputs[t * rows + r].
  const std::byte* const* inputs;
  int64_t taps, quads;
  // The first strip: [taps * quads][ByteTile::strip_columns][4]. The others are this far apart.
  const std::byte* weights;
  int64_t strip_bytes;
  // The first strip's, as `survey` left them.
  const uint8_t* hazards;
  // Each sum gains column_terms[c] - column_zeros[c] * row_terms[r]. `row_terms` may be null.
  const int32_t *column_terms, *column_zeros, *row_terms;
  // If not null, each sum then becomes a float and is multiplied by that of its column.
  const float* factors;
  Destination destination;
};

struct ByteTile {
  std::string_view name;
  int64_t rows, strip_columns;
  // The most strips in a panel, and the same for a product with one row.
  int64_t strips, streamed_strips;
  // Of a quad of a row. With 4 its bytes are in order, and with 8 they are the int16 0, 2, 1 and 3.
  int64_t quad_bytes;
  // For a quad of one row and one vector of columns.
  double cycles;

  void (*multiply)(const ByteProduct&);
  // Makes quads of `count` bytes, each XORed with `flip`, and pads the last with zeros.
  void (*stage)(const uint8_t* from, int64_t count, uint8_t flip, std::byte* to);
  // For each row of a product, the sum of all its terms.
  void (*sum_rows)(const ByteProduct&, int64_t rows, int32_t* sums);
  // Fills a strip from a matrix with contiguous rows, whose bytes are XORed with `flip`.
  void (*pack)(const uint8_t* matrix, int64_t row_stride, int64_t quads, int64_t columns,
               uint8_t flip, std::byte* strip);
  // For each column of a strip, the sum of its weights. And for each quad, a bit for each of the
  // strip's two vectors that is set if a pair of its weights could take a sum past 16 bits.
  void (*survey)(const std::byte* strip, int64_t quads, int32_t* sums, uint8_t* hazards);
};

// Those that this processor runs, the fastest first. They share their packed weights. One of them
// is quick only if most weights are near the middle of their range.
std::vector<ByteTile> ByteTiles(bool has_centred_weights);

// What a tile does after multiplying, for sums that were worked out elsewhere. Their rows are
// `stride` apart, and are whole vectors long.
void FinishByteSums(const ByteProduct& product, const int32_t* sums, int64_t stride);

}  // namespace quern::cpu
