#include "plugins/cpu/gemm/tile.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/tile.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineFloats = 16;

struct FloatArithmetic {
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) { return hn::MulAdd(a, b, sum); }
  static HWY_INLINE Vector Add(Vector a, Vector b) { return hn::Add(a, b); }
  static HWY_INLINE Vector Clamp(Vector value, sdk::Clamp clamp) { return Clamped(value, clamp); }
};

// Widened pairs do two products a lane like the instructions for bytes, and unlike those never
// saturate.
struct PairArithmetic {
  using Sums = hn::RebindToSigned<Floats>;
  using Halves = hn::Repartition<int16_t, Floats>;
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) {
    const auto products =
        hn::WidenMulPairwiseAdd(Sums(), hn::BitCast(Halves(), a), hn::BitCast(Halves(), b));
    return Add(hn::BitCast(Floats(), products), sum);
  }
  static HWY_INLINE Vector Add(Vector a, Vector b) {
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(Sums(), a), hn::BitCast(Sums(), b)));
  }
  static HWY_INLINE Vector Clamp(Vector value, sdk::Clamp /*clamp*/) { return value; }
};

// Spreads the fetch of the next panel over all the tiles that work on this one.
struct Lookahead {
  const char* next;
  int64_t bytes_per_step;
};

template <typename Arithmetic>
HWY_NOINLINE void FinishNarrowTile(const PanelProduct& product, const float* sums, int64_t stride,
                                   int64_t first_row, int64_t rows) {
  for (int64_t row = first_row; row < first_row + rows; ++row, sums += stride) {
    const float* addend = product.addends ? product.addends[row] : nullptr;
    ForEachVector(product.columns, [&](auto access, int64_t offset) HWY_ATTR {
      const int64_t column = product.column + offset;
      Vector sum = Whole().Load(sums + offset);
      for (const float* term : {product.bias, addend}) {
        if (term != nullptr) sum = Arithmetic::Add(sum, access.Load(term + column));
      }
      access.Store(Arithmetic::Clamp(sum, product.clamp), product.outputs[row] + column);
    });
  }
}

template <typename Arithmetic, int kRows, int kVectors>
HWY_INLINE void FinishTile(const PanelProduct& product, int64_t first_row,
                           Vector (&sums)[kRows][kVectors]) {
  constexpr int64_t kColumns = kVectors * kLanes;
  if (HWY_UNLIKELY(product.columns < kColumns)) {
    HWY_ALIGN float spilled[kRows * kColumns];
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
        Whole().Store(sums[r][v], spilled + r * kColumns + v * kLanes);
      }
    }
    return FinishNarrowTile<Arithmetic>(product, spilled, kColumns, first_row, kRows);
  }
  // Vector stores may alias anything, so whatever is read after them must be a local.
  const int64_t column = product.column;
  const sdk::Clamp clamp = product.clamp;
  const auto add = [&](int r, const float* row) HWY_ATTR {
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Arithmetic::Add(sums[r][v], Whole().Load(row + column + v * kLanes));
    }
  };
  if (product.bias != nullptr) {
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) add(r, product.bias);
  }
  if (product.addends != nullptr) {
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) add(r, product.addends[first_row + r]);
  }
  float* const* outputs = product.outputs + first_row;
  QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
    float* output = outputs[r] + column;
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
      Whole().Store(Arithmetic::Clamp(sums[r][v], clamp), output + v * kLanes);
    }
  }
}

template <typename Arithmetic, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const PanelProduct& product, int64_t first_row, Lookahead& lookahead) {
  Vector sums[kRows][kVectors];
  QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Splat(0);
    // The rows are too far apart for the hardware to predict.
    const float* const* finished = product.addends ? product.addends : product.outputs;
    QUERN_UNROLL for (int64_t line = 0; line < kVectors * kLanes; line += kLineFloats) {
      __builtin_prefetch(finished[first_row + r] + product.column + line);
    }
  }
  const float* weights = product.weights;
  const char* next = lookahead.next;
  const int64_t end = product.input_offset + product.depth, step = lookahead.bytes_per_step;
  for (int64_t tap = 0; tap < product.taps; ++tap) {
    const float* inputs[kRows];
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
      inputs[r] = product.inputs[tap * product.rows + first_row + r] + end;
    }
    for (int64_t k = -product.depth; k != 0; ++k, weights += kVectors * kLanes, next += step) {
      __builtin_prefetch(next, 0, 2);
      Vector panel[kVectors];
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) panel[v] = Whole().Load(weights + v * kLanes);
      QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vector input = Splat(inputs[r][k]);
        QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Arithmetic::MulAdd(input, panel[v], sums[r][v]);
        }
      }
    }
  }
  lookahead.next = next;
  FinishTile<Arithmetic>(product, first_row, sums);
}

// Runs `count` tiles of `rows` rows each, where `rows` is at most kRows.
template <typename Arithmetic, int kRows, int kVectors>
HWY_NOINLINE void MultiplyTiles(const PanelProduct& product, int64_t rows, int64_t first_row,
                                int64_t count, Lookahead& lookahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return MultiplyTiles<Arithmetic, kRows - 1, kVectors>(product, rows, first_row, count,
                                                            lookahead);
    }
  }
  for (; count > 0; --count, first_row += kRows) {
    MultiplyTile<Arithmetic, kRows, kVectors>(product, first_row, lookahead);
  }
}

// Tiles differ by at most a row: 49 rows run as 4 x 6 + 5 x 5. A last tile of one row would wait on
// the latency of its few sums.
template <typename Arithmetic, int kRows, int kVectors>
void MultiplyPanel(const PanelProduct& product) {
  const auto rows = static_cast<int32_t>(product.rows);
  const int32_t tiles = (rows + kRows - 1) / kRows, short_rows = rows / tiles, tall = rows % tiles;
  constexpr int32_t kStepBytes = kVectors * kLanes * sizeof(float);
  Lookahead lookahead{reinterpret_cast<const char*>(product.next_weights),
                      std::min(64, (kStepBytes + tiles - 1) / tiles)};
  if (tall > 0)
    MultiplyTiles<Arithmetic, kRows, kVectors>(product, short_rows + 1, 0, tall, lookahead);
  MultiplyTiles<Arithmetic, kRows, kVectors>(product, short_rows, int64_t{tall} * (short_rows + 1),
                                             tiles - tall, lookahead);
}

template <typename Arithmetic, int kRows, int kVectors>
constexpr Tile kTile{kRows, kVectors* kLanes, MultiplyPanel<Arithmetic, kRows, kVectors>};

}  // namespace

std::span<const Tile> Tiles() {
#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64
  static constexpr Tile kTiles[] = {kTile<FloatArithmetic, 6, 4>,
                                    kTile<FloatArithmetic, 8, 2>};  // 32 registers
#else
  static constexpr Tile kTiles[] = {kTile<FloatArithmetic, 6, 2>,
                                    kTile<FloatArithmetic, 4, 3>};  // 16 registers
#endif
  return kTiles;
}

Tile IntegerTile() { return kTile<PairArithmetic, 6, 2>; }

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(Tiles);
std::span<const Tile> Tiles() { return HWY_DYNAMIC_DISPATCH(Tiles)(); }

HWY_EXPORT(IntegerTile);
Tile IntegerTile() { return HWY_DYNAMIC_DISPATCH(IntegerTile)(); }

}  // namespace quern::cpu
#endif
