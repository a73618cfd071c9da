// The loops of a register tile, for any arithmetic. Highway compiles it once for each instruction
// set.
#if defined(QUERN_CPU_GEMM_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_GEMM_TILE_INL_H_
#undef QUERN_CPU_GEMM_TILE_INL_H_
#else
#define QUERN_CPU_GEMM_TILE_INL_H_
#endif

#include <algorithm>
#include <cmath>

#include "plugins/cpu/common/vector-inl.h"
#include "plugins/cpu/gemm/tile.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

inline constexpr int64_t kLineFloats = 16;

// The other arithmetics derive from this one, and replace what differs.
struct FloatArithmetic {
  static constexpr int64_t kWeightBytes = 4;
  // Whether the sums are int32, which the product's scales turn into floats.
  static constexpr bool kScales = false;

  // Vector `v` of the weights of one term.
  static HWY_INLINE Vector Weights(const float* term, int v) {
    return Whole().Load(term + v * kLanes);
  }
  static HWY_INLINE void AddProduct(Vector a, Vector b, Vector& sum) { Accumulate(a, b, sum); }
  static HWY_INLINE Vector Add(Vector a, Vector b) { return hn::Add(a, b); }
};

// Each lane holds a pair of int16, and its sum is an int32.
struct PairProducts : FloatArithmetic {
  static HWY_INLINE void AddProduct(Vector a, Vector b, Vector& sum) {
#if QUERN_PINS_SUMS
    Vector products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw));
#else
    const HalfLanes halves;
    const auto products =
        hn::WidenMulPairwiseAdd(WordLanes(), hn::BitCast(halves, a), hn::BitCast(halves, b));
    sum = hn::BitCast(Floats(), hn::Add(products, hn::BitCast(WordLanes(), sum)));
#endif
  }
};

// When another thread shares the core, instructions are scarcer than multipliers: on Zen 3,
// unrolling the sum then gains a fifth. It is for where this many prefetches keep up.
inline constexpr int64_t kUnrolled = 8, kPrefetchedLines = 3;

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
  static constexpr int64_t kTermFloats = kColumns * Arithmetic::kWeightBytes / 4;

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
          AddTerm(inputs, k + i, weights + i * kTermFloats);
      weights = Opaque(weights + kUnrolled * kTermFloats);
      lookahead.next += kUnrolled * lookahead.bytes_per_step;
    }
    for (; k != 0; k = Opaque(k + 1)) {
      __builtin_prefetch(lookahead.next, 0, 2);
      AddTerm(inputs, k, weights);
      weights += kTermFloats;
      lookahead.next += lookahead.bytes_per_step;
    }
  }

  HWY_INLINE void Scale(const float* row_scales, const float* column_scales, const float* start) {
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vector column = Whole().Load(column_scales + v * kLanes),
                   term = Whole().Load(start + v * kLanes);
      QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vector sum = hn::ConvertTo(Floats(), hn::BitCast(WordLanes(), sums_[r][v]));
        sums_[r][v] = hn::MulAdd(hn::Mul(sum, column), Splat(row_scales[r]), term);
      }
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
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) panel[v] = Arithmetic::Weights(weights, v);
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
    Sums<Arithmetic, kRows, kVectors> sums(Arithmetic::kScales ? kZeros : start);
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
    if constexpr (Arithmetic::kScales)
      sums.Scale(Opaque(p.row_scales + row), Opaque(p.column_scales), Opaque(start));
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
  constexpr int32_t kStepBytes = kVectors * kLanes * Arithmetic::kWeightBytes;
  Lookahead lookahead{reinterpret_cast<const char*>(product.next_weights),
                      std::min(64, (kStepBytes + tiles - 1) / tiles)};
  if (tall > 0)
    MultiplyTiles<Arithmetic, kRows, kVectors>(product, short_rows + 1, 0, tall, lookahead);
  MultiplyTiles<Arithmetic, kRows, kVectors>(product, short_rows, int64_t{tall} * (short_rows + 1),
                                             tiles - tall, lookahead);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
