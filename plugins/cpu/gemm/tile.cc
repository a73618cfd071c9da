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

struct FloatArithmetic {
  static HWY_INLINE void AddProduct(Vector a, Vector b, Vector& sum) { Accumulate(a, b, sum); }
  static HWY_INLINE Vector Add(Vector a, Vector b) { return hn::Add(a, b); }
};

// Widened pairs do two products a lane like the instructions for bytes, and unlike those never
// saturate.
struct PairArithmetic {
  using Ints = hn::RebindToSigned<Floats>;
  using Halves = hn::Repartition<int16_t, Floats>;
  static HWY_INLINE void AddProduct(Vector a, Vector b, Vector& sum) {
#if QUERN_PINS_SUMS
    Vector products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw));
#else
    const auto products =
        hn::WidenMulPairwiseAdd(Ints(), hn::BitCast(Halves(), a), hn::BitCast(Halves(), b));
    sum = Add(hn::BitCast(Floats(), products), sum);
#endif
  }
  static HWY_INLINE Vector Add(Vector a, Vector b) {
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(Ints(), a), hn::BitCast(Ints(), b)));
  }
};

// When another thread shares the core, instructions are scarcer than multipliers: on Zen 3,
// unrolling the sum then gains a fifth. It is for where this many prefetches keep up.
constexpr int64_t kUnrolled = 8, kPrefetchedLines = 3;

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

// The sums of one register tile.
template <typename Arithmetic, int kRows, int kVectors>
class Sums {
 public:
  static constexpr int64_t kColumns = kVectors * kLanes;

  HWY_INLINE explicit Sums(const float* start) {
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vector value = Whole().Load(start + v * kLanes);
      QUERN_UNROLL for (int r = 0; r < kRows; ++r) sums_[r][v] = value;
    }
  }

  // Adds the `depth` terms that end at rows[r] + end.
  HWY_INLINE void AddRun(const float* const* rows, int64_t end, int64_t depth, bool unrolls,
                         const float*& weights, Lookahead& lookahead) {
    const float* inputs[kRows];
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] = rows[r] + end;
    int64_t k = -depth;
    for (; unrolls && k <= -kUnrolled; k = Opaque(k + kUnrolled)) {
      QUERN_UNROLL for (int64_t i = 0; i < kPrefetchedLines; ++i)
          __builtin_prefetch(lookahead.next + i * 64, 0, 2);
      QUERN_UNROLL for (int64_t i = 0; i < kUnrolled; ++i)
          AddTerm(inputs, k + i, weights + i * kColumns);
      weights = Opaque(weights + kUnrolled * kColumns);
      lookahead.next += kUnrolled * lookahead.bytes_per_step;
    }
    for (; k != 0; k = Opaque(k + 1)) {
      __builtin_prefetch(lookahead.next, 0, 2);
      AddTerm(inputs, k, weights);
      weights += kColumns;
      lookahead.next += lookahead.bytes_per_step;
    }
  }

  // Calls body(sum, address) for each sum and its place in these rows.
  template <typename T, typename Body>
  HWY_INLINE void ForEach(T* const* rows, int64_t column, Body body) {
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
      T* row = Opaque(rows[r] + column);
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) body(sums_[r][v], row + v * kLanes);
    }
  }

  HWY_INLINE void Spill(float* to) const {
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) Whole().Store(sums_[r][v],
                                                                    to + r * kColumns + v * kLanes);
    }
  }

 private:
  HWY_INLINE void AddTerm(const float* (&inputs)[kRows], int64_t k, const float* weights) {
    Vector panel[kVectors];
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) panel[v] = Whole().Load(weights + v * kLanes);
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vector input = Splat(inputs[r][k]);
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v)
          Arithmetic::AddProduct(input, panel[v], sums_[r][v]);
    }
  }

  Vector sums_[kRows][kVectors];
};

// Runs `count` tiles of `rows` rows each, where `rows` is at most kRows.
template <typename Arithmetic, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void MultiplyTiles(const PanelProduct& product, int64_t rows,
                                            int64_t first_row, int64_t count, Lookahead& shared) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return MultiplyTiles<Arithmetic, kRows - 1, kVectors>(product, rows, first_row, count,
                                                            shared);
  }
  constexpr int64_t kColumns = kVectors * kLanes;
  HWY_ALIGN static constexpr float kZeros[kColumns] = {};
  // Vector stores may alias anything, so whatever is read after them must be a local.
  const PanelProduct p = product;
  Lookahead lookahead = shared;
  const bool narrow = p.columns < kColumns;
  const float* start = p.bias != nullptr && !narrow ? p.bias + p.column : kZeros;
  const bool unrolls = QUERN_PINS_SUMS && kRows * kVectors >= 8 &&
                       lookahead.bytes_per_step * kUnrolled <= kPrefetchedLines * 64;
  const bool has_low = !p.clamp.IsIdentity(), has_high = p.clamp.high != INFINITY;
  const int64_t end = p.input_offset + p.depth, end_row = first_row + count * kRows;
  for (int64_t row = first_row; row != end_row; row = Opaque(row + kRows)) {
    Sums<Arithmetic, kRows, kVectors> sums(start);
    if (p.prefetches_rows) {
      const float* const* finished = Opaque((p.addends ? p.addends : p.outputs) + row);
      QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
        const float* first = Opaque(finished[r] + p.column);
        QUERN_UNROLL for (int64_t line = 0; line < kColumns; line += kLineFloats)
            __builtin_prefetch(first + line);
      }
    }
    const float* weights = p.weights;
    const float* const* inputs = p.inputs + row;
    for (int64_t taps = p.taps; taps > 0; --taps, inputs = Opaque(inputs + p.rows))
      sums.AddRun(inputs, end, p.depth, unrolls, weights, lookahead);
    if (HWY_UNLIKELY(narrow)) {
      HWY_ALIGN float spilled[kRows * kColumns];
      sums.Spill(spilled);
      FinishNarrowTile<Arithmetic>(product, spilled, kColumns, row, kRows);
      continue;
    }
    row = Opaque(row);
    if (p.addends != nullptr) {
      sums.ForEach(Opaque(p.addends + row), p.column,
                   [](Vector& sum, const float* addend)
                       HWY_ATTR { sum = Arithmetic::Add(sum, Whole().Load(addend)); });
    }
    // With a short sum, bounds that do nothing would cost a tenth of the tile.
    const auto store = [&](auto bound) HWY_ATTR {
      sums.ForEach(Opaque(p.outputs + row), p.column,
                   [&](Vector sum, float* output) HWY_ATTR { Whole().Store(bound(sum), output); });
    };
    if (has_high) {
      store([&](Vector sum) HWY_ATTR { return Clamped(sum, p.clamp); });
    } else if (has_low) {
      store([&](Vector sum) HWY_ATTR { return AtLeast(sum, p.clamp.low); });
    } else {
      store([](Vector sum) HWY_ATTR { return sum; });
    }
  }
  shared = lookahead;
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

template <int kRows, int kVectors, typename Arithmetic = FloatArithmetic>
constexpr Tile MakeTile(double cost = 1) {
  return {kRows, kVectors * kLanes, MultiplyPanel<Arithmetic, kRows, kVectors>, PackRows<kVectors>,
          cost};
}

}  // namespace

#if HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64  // 32 registers
std::vector<Tile> Tiles() {
  return {MakeTile<6, 4>(), MakeTile<8, 2>(1.04), MakeTile<8, 3>(1.05), MakeTile<8, 1>(1.3)};
}
Tile IntegerTile() { return MakeTile<6, 4, PairArithmetic>(); }
#else
std::vector<Tile> Tiles() { return {MakeTile<6, 2>(), MakeTile<4, 3>(1.04)}; }
Tile IntegerTile() { return MakeTile<6, 2, PairArithmetic>(); }
#endif

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(Tiles);
std::vector<Tile> TilesFor(int64_t columns, int64_t divides) {
  std::vector<Tile> tiles = HWY_DYNAMIC_DISPATCH(Tiles)();
  std::erase_if(tiles, [&](const Tile& tile) { return divides % tile.columns != 0; });
  std::ranges::stable_sort(tiles, {}, [&](const Tile& tile) {
    return tile.cost * static_cast<double>(sdk::RoundUp(columns, tile.columns));
  });
  if (tiles.size() > 2) tiles.resize(2);
  return tiles;
}

HWY_EXPORT(IntegerTile);
Tile IntegerTile() { return HWY_DYNAMIC_DISPATCH(IntegerTile)(); }

}  // namespace quern::cpu
#endif
