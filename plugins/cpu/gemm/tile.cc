#include "plugins/cpu/gemm/tile.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/tile.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLineFloats = 16;

// In an unrolled loop GCC moves sums from register to register, and then spills them. Naming the
// instruction keeps each in its place.
#undef QUERN_PINS_SUMS
#define QUERN_PINS_SUMS (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

struct FloatArithmetic {
  static HWY_INLINE void Accumulate(Vector a, Vector b, Vector& sum) {
#if QUERN_PINS_SUMS
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    sum = hn::MulAdd(a, b, sum);
#endif
  }
  static HWY_INLINE Vector Add(Vector a, Vector b) { return hn::Add(a, b); }
};

// Widened pairs do two products a lane like the instructions for bytes, and unlike those never
// saturate.
struct PairArithmetic {
  using Sums = hn::RebindToSigned<Floats>;
  using Halves = hn::Repartition<int16_t, Floats>;
  static HWY_INLINE void Accumulate(Vector a, Vector b, Vector& sum) {
#if QUERN_PINS_SUMS
    Vector products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw));
#else
    const auto products =
        hn::WidenMulPairwiseAdd(Sums(), hn::BitCast(Halves(), a), hn::BitCast(Halves(), b));
    sum = Add(hn::BitCast(Floats(), products), sum);
#endif
  }
  static HWY_INLINE Vector Add(Vector a, Vector b) {
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(Sums(), a), hn::BitCast(Sums(), b)));
  }
};

enum class Bounds { kNone, kLower, kBoth };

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
      access.Store(product.clamp.IsIdentity() ? sum : Clamped(sum, product.clamp),
                   product.outputs[row] + column);
    });
  }
}

template <typename Arithmetic, int kRows, int kVectors>
HWY_INLINE void FinishTile(const PanelProduct& product, int64_t first_row, Bounds bounds,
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
  const auto for_each_sum = [&](auto rows, auto body) HWY_ATTR {
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
      const auto row = rows[first_row + r] + column;
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) body(sums[r][v], row + v * kLanes);
    }
  };
  if (product.addends != nullptr) {
    for_each_sum(product.addends, [](Vector& sum, const float* addend) HWY_ATTR {
      sum = Arithmetic::Add(sum, Whole().Load(addend));
    });
  }
  // With a short sum, the bounds that do nothing would cost a tenth of the tile.
  const auto store_within = [&](auto bound) HWY_ATTR {
    for_each_sum(product.outputs,
                 [&](Vector sum, float* output) HWY_ATTR { Whole().Store(bound(sum), output); });
  };
  if (bounds == Bounds::kNone) {
    store_within([](Vector sum) HWY_ATTR { return sum; });
  } else if (bounds == Bounds::kLower) {
    store_within([&](Vector sum) HWY_ATTR { return AtLeast(sum, clamp.low); });
  } else {
    store_within([&](Vector sum) HWY_ATTR { return Clamped(sum, clamp); });
  }
}

// One term of each sum.
template <typename Arithmetic, int kRows, int kVectors>
HWY_INLINE void AddTerm(const float* (&inputs)[kRows], int64_t k, const float* weights,
                        Vector (&sums)[kRows][kVectors]) {
  Vector panel[kVectors];
  QUERN_UNROLL for (int v = 0; v < kVectors; ++v) panel[v] = Whole().Load(weights + v * kLanes);
  QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vector input = Splat(inputs[r][k]);
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v)
        Arithmetic::Accumulate(input, panel[v], sums[r][v]);
  }
}

template <typename Arithmetic, int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const PanelProduct& product, int64_t first_row, Bounds bounds,
                             Lookahead& lookahead) {
  constexpr int64_t kColumns = kVectors * kLanes;
  Vector sums[kRows][kVectors];
  const bool starts_at_bias = product.bias != nullptr && product.columns == kColumns;
  QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vector start =
        starts_at_bias ? Whole().Load(product.bias + product.column + v * kLanes) : Splat(0);
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = start;
  }
  // The rows are too far apart for the hardware to predict.
  const float* const* finished = product.addends ? product.addends : product.outputs;
  QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
    QUERN_UNROLL for (int64_t line = 0; line < kColumns; line += kLineFloats)
        __builtin_prefetch(finished[first_row + r] + product.column + line);
  }
  const float* weights = product.weights;
  const char* next = lookahead.next;
  const int64_t step = lookahead.bytes_per_step;
  // When another thread shares the core, instructions are scarcer than multipliers: on Zen 3,
  // unrolling then gains a fifth. It is for where a few prefetches keep up.
  constexpr int64_t kUnrolled = 8, kLines = 3;
  const bool unrolls = QUERN_PINS_SUMS && kRows * kVectors >= 8 && step * kUnrolled <= kLines * 64;
  for (int64_t tap = 0; tap < product.taps; ++tap) {
    const float* inputs[kRows];
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] =
        product.inputs[tap * product.rows + first_row + r] + product.input_offset + product.depth;
    int64_t k = -product.depth;
    for (; unrolls && k <= -kUnrolled;
         k += kUnrolled, weights += kUnrolled * kColumns, next += kUnrolled * step) {
      // One index is cheaper to advance than a pointer for each row.
      asm("" : "+r"(k));
      QUERN_UNROLL for (int64_t i = 0; i < kLines; ++i) __builtin_prefetch(next + i * 64, 0, 2);
      QUERN_UNROLL for (int64_t i = 0; i < kUnrolled; ++i)
          AddTerm<Arithmetic>(inputs, k + i, weights + i * kColumns, sums);
    }
    for (; k != 0; ++k, weights += kColumns, next += step) {
      __builtin_prefetch(next, 0, 2);
      AddTerm<Arithmetic>(inputs, k, weights, sums);
    }
  }
  lookahead.next = next;
  FinishTile<Arithmetic>(product, first_row, bounds, sums);
}

// Runs `count` tiles of `rows` rows each, where `rows` is at most kRows.
template <typename Arithmetic, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void MultiplyTiles(const PanelProduct& product, int64_t rows,
                                            int64_t first_row, int64_t count,
                                            Lookahead& lookahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) {
      return MultiplyTiles<Arithmetic, kRows - 1, kVectors>(product, rows, first_row, count,
                                                            lookahead);
    }
  }
  const sdk::Clamp clamp = product.clamp;
  const Bounds bounds = clamp.IsIdentity()       ? Bounds::kNone
                        : clamp.high == INFINITY ? Bounds::kLower
                                                 : Bounds::kBoth;
  for (; count > 0; --count, first_row += kRows) {
    MultiplyTile<Arithmetic, kRows, kVectors>(product, first_row, bounds, lookahead);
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

template <int kVectors>
void PackRows(const float* matrix, int64_t row_stride, int64_t depth, int64_t columns,
              float* panels, int64_t panel_floats) {
  constexpr int64_t kColumns = kVectors * kLanes;
  for (int64_t k = 0; k < depth; ++k, matrix += row_stride) {
    float* to = panels + k * kColumns;
    int64_t c = 0;
    for (; c + kColumns <= columns; c += kColumns, to += panel_floats) {
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) Whole().Store(
          Whole().Load(matrix + c + v * kLanes), to + v * kLanes);
    }
    for (int v = 0; v < kVectors && c < columns; ++v) {
      const Partial rest{static_cast<size_t>(std::max<int64_t>(columns - c - v * kLanes, 0))};
      Whole().Store(rest.Load(matrix + c + v * kLanes), to + v * kLanes);
    }
  }
}

template <typename Arithmetic, int kRows, int kVectors>
constexpr Tile kTile{kRows, kVectors* kLanes, MultiplyPanel<Arithmetic, kRows, kVectors>,
                     PackRows<kVectors>};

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
