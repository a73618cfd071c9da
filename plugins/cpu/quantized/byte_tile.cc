#include "plugins/cpu/quantized/byte_tile.h"

#include <algorithm>

#include "plugins/sdk/problem.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/quantized/byte_tile.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/quantized/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStepBytes = 2 * kVectorBytes;
static_assert(kStreamedStrips * kStripColumns <= kMaxBytePanelColumns);

// Widens both operands to pairs of int16.
struct InPairs {
  static constexpr bool kSaturates = false;
  static constexpr int kRows = kHas32Registers ? 6 : 4, kStrips = 1;
  static constexpr int64_t kQuadBytes = 8;
  struct Quads {
    Words even, odd;
  };

  static HWY_INLINE Quads Weights(const std::byte* from) {
    const auto halves = hn::BitCast(HalfLanes(), LoadWords(from));
    return {hn::BitCast(WordLanes(), hn::ShiftRight<8>(hn::ShiftLeft<8>(halves))),
            hn::BitCast(WordLanes(), hn::ShiftRight<8>(halves))};
  }
  static HWY_INLINE Quads Input(const std::byte* from) {
    return {SplatWord(from), SplatWord(from + 4)};
  }
  static HWY_INLINE void Add(Quads input, Quads weights, Words& sum) {
    AddPairs(input.even, weights.even, sum);
    AddPairs(input.odd, weights.odd, sum);
  }
  static HWY_INLINE void Store(Words quads, int64_t count, std::byte* to) {
    const Words low = hn::Set(WordLanes(), 0x00FF00FF);
    HWY_ALIGN int32_t pairs[2 * kLanes];
    hn::StoreInterleaved2(hn::And(quads, low), hn::And(hn::ShiftRight<8>(quads), low), WordLanes(),
                          count == kLanes ? reinterpret_cast<int32_t*>(to) : pairs);
    if (count != kLanes) std::memcpy(to, pairs, count * kQuadBytes);
  }
};

struct AsStored {
  static constexpr int64_t kQuadBytes = 4;
  using Quads = Words;

  static HWY_INLINE Quads Weights(const std::byte* from) { return LoadWords(from); }
  static HWY_INLINE Quads Input(const std::byte* from) { return SplatWord(from); }
  static HWY_INLINE void Store(Words quads, int64_t count, std::byte* to) {
    hn::StoreN(quads, WordLanes(), reinterpret_cast<int32_t*>(to), count);
  }
};

#if QUERN_PINS_SUMS
// Three instructions a quad, where pairs take four. The first adds two products in 16 bits, which
// holds them if the weights' signs differ or their sum is within 128. Trained weights nearly always
// do that, and a vector that has another pair is taken in two halves.
struct Guarded : AsStored {
  static constexpr bool kSaturates = true;
  static constexpr int kRows = kHas32Registers ? 6 : 5, kStrips = kHas32Registers ? 2 : 1;

  static HWY_INLINE void Add(Quads input, Quads weights, Words& sum) {
    const Words ones = hn::Set(WordLanes(), 0x00010001);
    Words products;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(input.raw), "v"(weights.raw), "v"(ones.raw));
  }
};
#endif

#if HWY_TARGET == HWY_AVX3
struct WithVnni : AsStored {
  static constexpr bool kSaturates = false;
  static constexpr int kRows = 6, kStrips = 2;

  static HWY_INLINE void Add(Quads input, Quads weights, Words& sum) {
    AddQuads(input, weights, sum);
  }
};
#endif

// What is fetched into the cache meanwhile, for the first strip.
struct Ahead {
  const std::byte* next;
  int64_t bytes_per_step;
};

// Leaves its sums in `spilled`, as [rows][strips * kStripColumns]. The product begins at its
// strips.
template <typename Method, int kRows, int kStrips>
HWY_NOINLINE HWY_FLATTEN void SumTile(const ByteProduct& product, int64_t row, int64_t rows,
                                      int64_t strips, Ahead& shared, int32_t* spilled) {
  if constexpr (kRows > 1) {
    if (rows < kRows)
      return SumTile<Method, kRows - 1, kStrips>(product, row, rows, strips, shared, spilled);
  }
  if constexpr (kStrips > 1) {
    if (strips < kStrips)
      return SumTile<Method, kRows, kStrips - 1>(product, row, rows, strips, shared, spilled);
  }
  // Tall tiles are many, so each of them has little to fetch.
  constexpr int64_t kFetchedBytes = kRows >= 5 ? 64 : kStepBytes;
  Words sums[kRows][2 * kStrips];
  QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
    QUERN_UNROLL for (int v = 0; v < 2 * kStrips; ++v) sums[r][v] = hn::Zero(WordLanes());
  }
  Ahead ahead = shared;
  const int64_t run_bytes = product.quads * Method::kQuadBytes, strip_bytes = product.strip_bytes;
  const std::byte* weights = product.weights;
  const uint8_t* hazards = product.hazards;
  for (int64_t tap = 0; tap < product.taps; ++tap) {
    const std::byte* ends[kRows];
    QUERN_UNROLL for (int r = 0; r < kRows; ++r) ends[r] =
        Opaque(product.inputs[tap * product.destination.rows + row + r] + run_bytes);
    int64_t k = -run_bytes;
    do {
      // One row has registers for many sums, but not for their weights as well.
      constexpr int kTogether = kRows == 1 ? 1 : kStrips;
      QUERN_UNROLL for (int first = 0; first < kStrips; first += kTogether) {
        typename Method::Quads columns[2 * kTogether];
        QUERN_UNROLL for (int i = 0; i < kTogether; ++i) {
          const int64_t strip = (first + i) * strip_bytes;
          QUERN_UNROLL for (int64_t line = 0; line < kFetchedBytes; line += 64)
              __builtin_prefetch(ahead.next + strip + line, 0, kRows == 1 ? 3 : 2);
          columns[2 * i] = Method::Weights(weights + strip);
          columns[2 * i + 1] = Method::Weights(weights + strip + kVectorBytes);
          if constexpr (Method::kSaturates) {
            if (HWY_LIKELY(hazards[strip] == 0)) continue;
            QUERN_UNROLL for (int v = 2 * i; v < 2 * i + 2; ++v) {
              if ((hazards[strip] >> (v % 2) & 1) == 0) continue;
              const auto halves = hn::BitCast(HalfLanes(), columns[v]);
              const Words odd =
                  hn::BitCast(WordLanes(), hn::ShiftLeft<8>(hn::ShiftRight<8>(halves)));
              columns[v] = hn::Xor(columns[v], odd);
              QUERN_UNROLL for (int r = 0; r < kRows; ++r)
                  Method::Add(Method::Input(Opaque(ends[r] + k)), odd, sums[r][2 * first + v]);
            }
          }
        }
        QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
          const typename Method::Quads input = Method::Input(ends[r] + k);
          QUERN_UNROLL for (int v = 0; v < 2 * kTogether; ++v)
              Method::Add(input, columns[v], sums[r][2 * first + v]);
        }
      }
      if constexpr (Method::kSaturates) hazards = Opaque(hazards + 1);
      weights = Opaque(weights + kStepBytes);
      ahead.next = Opaque(ahead.next + ahead.bytes_per_step);
      k = Opaque(k + Method::kQuadBytes);
    } while (k != 0);
  }
  QUERN_UNROLL for (int r = 0; r < kRows; ++r) {
    QUERN_UNROLL for (int v = 0; v < 2 * kStrips; ++v)
        hn::Store(sums[r][v], WordLanes(), spilled + (r * 2 * kStrips + v) * kLanes);
  }
  shared = ahead;
}

template <bool kScales>
HWY_NOINLINE HWY_FLATTEN void FinishByteTile(const ByteProduct& product, int64_t first_row,
                                             int64_t rows, int64_t first_column, int64_t columns,
                                             const int32_t* sums, int64_t stride) {
  // Vector stores may alias anything, so whatever is read after them must be a local.
  const ByteProduct p = product;
  const Destination& to = p.destination;
  for (int64_t row = first_row; row < first_row + rows; ++row, sums += stride) {
    const Words row_term = hn::Set(WordLanes(), p.row_terms ? p.row_terms[row] : 0);
    const float* addend = to.addends ? to.addends[row] : nullptr;
    float* output = to.outputs[row];
    ForEachVector(columns, [&](auto access, int64_t offset) HWY_ATTR {
      const int64_t c = first_column + offset;
      Words sum = hn::Add(Whole().Load(sums + offset), access.Load(p.column_terms + c));
      if (p.row_terms != nullptr)
        sum = hn::Sub(sum, hn::Mul(access.Load(p.column_zeros + c), row_term));
      if constexpr (kScales) {
        Finish(access, hn::Mul(hn::ConvertTo(Floats(), sum), access.Load(p.factors + c)), to.bias,
               addend, to.clamp, output, c);
      } else {
        access.Store(hn::BitCast(Floats(), sum), output + c);
      }
    });
  }
}

template <typename Method>
void MultiplyStrips(const ByteProduct& product, int64_t first_column, int64_t columns) {
  HWY_ALIGN int32_t
      sums[std::max(Method::kRows * Method::kStrips, kStreamedStrips) * kStripColumns];
  const auto rows = static_cast<int32_t>(product.destination.rows);
  const int64_t strips = sdk::CeilDiv(columns, kStripColumns);
  // Tiles differ by at most a row, and share the fetching of the next panel.
  const int32_t tiles = (rows + Method::kRows - 1) / Method::kRows;
  const int32_t short_rows = rows / tiles, tall = rows % tiles;
  Ahead ahead{product.weights + (tiles == 1 ? kStreamAheadBytes : strips * product.strip_bytes),
              sdk::CeilDiv(kStepBytes, tiles)};
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t height = short_rows + (tile < tall ? 1 : 0);
    if (first_column == 0) PrefetchRows(product.destination, row, height);
    if (rows == 1) {
      SumTile<Method, 1, kStreamedStrips>(product, row, height, strips, ahead, sums);
    } else {
      SumTile<Method, Method::kRows, Method::kStrips>(product, row, height, strips, ahead, sums);
    }
    const auto finish = product.factors ? FinishByteTile<true> : FinishByteTile<false>;
    finish(product, row, height, first_column, columns, sums, strips * kStripColumns);
    row += height;
  }
}

template <typename Method>
void MultiplyBytes(const ByteProduct& panel) {
  const int64_t strips = panel.destination.rows == 1 ? kStreamedStrips : Method::kStrips,
                width = strips * kStripColumns;
  ByteProduct product = panel;
  for (int64_t first = 0; first < panel.destination.columns; first += width) {
    MultiplyStrips<Method>(product, first, std::min(width, panel.destination.columns - first));
    product.weights += strips * product.strip_bytes;
    product.hazards += strips * product.strip_bytes;
  }
}

template <typename Method>
void StageQuads(const uint8_t* from, int64_t count, uint8_t flip, std::byte* to) {
  const ByteLanes bytes;
  const auto flips = hn::Set(bytes, flip);
  for (; count >= kVectorBytes;
       count -= kVectorBytes, from += kVectorBytes, to += kLanes * Method::kQuadBytes) {
    Method::Store(hn::BitCast(WordLanes(), hn::Xor(hn::LoadU(bytes, from), flips)), kLanes, to);
  }
  if (count == 0) return;
  const auto rest =
      hn::IfThenElseZero(hn::FirstN(bytes, count), hn::Xor(hn::LoadN(bytes, from, count), flips));
  Method::Store(hn::BitCast(WordLanes(), rest), sdk::CeilDiv(count, 4), to);
}

// The high bytes of pairs are zero, so either form of a quad is summed as bytes.
template <typename Method>
void SumByteRows(const ByteProduct& product, int64_t rows, int32_t* sums) {
  const ByteLanes bytes;
  const hn::Repartition<uint64_t, Floats> totals;
  const int64_t count = product.quads * Method::kQuadBytes;
  for (int64_t row = 0; row < rows; ++row) {
    auto total = hn::Zero(totals);
    for (int64_t tap = 0; tap < product.taps; ++tap) {
      const auto* run = reinterpret_cast<const uint8_t*>(product.inputs[tap * rows + row]);
      int64_t i = 0;
      for (; i + kVectorBytes <= count; i += kVectorBytes)
        total = hn::Add(total, hn::SumsOf8(hn::LoadU(bytes, run + i)));
      if (i < count) total = hn::Add(total, hn::SumsOf8(hn::LoadN(bytes, run + i, count - i)));
    }
    sums[row] = static_cast<int32_t>(hn::ReduceSum(totals, total));
  }
}

void PackStrip(const uint8_t* matrix, int64_t row_stride, int64_t quads, int64_t columns,
               uint8_t flip, std::byte* strip) {
  const Words flips = hn::BitCast(WordLanes(), hn::Set(ByteLanes(), flip));
  auto* to = reinterpret_cast<int32_t*>(strip);
  for (int64_t quad = 0; quad < quads; ++quad, matrix += 4 * row_stride, to += kStripColumns) {
    ForEachVector(columns, [&](auto access, int64_t c) HWY_ATTR {
      Words word = hn::Zero(WordLanes());
      QUERN_UNROLL for (int i = 3; i >= 0; --i) {
        word = hn::Or(hn::ShiftLeft<8>(word),
                      hn::PromoteTo(WordLanes(), access.Load(matrix + i * row_stride + c)));
      }
      access.Store(hn::Xor(word, flips), to + c);
    });
  }
}

void SurveyStrip(const std::byte* strip, int64_t quads, int32_t* sums, uint8_t* hazards) {
  const Words ones = hn::Set(WordLanes(), 0x00010001);
  std::fill_n(hazards, quads, 0);
  for (int64_t v = 0; v < 2; ++v) {
    Words sum = hn::Zero(WordLanes());
    for (int64_t quad = 0; quad < quads; ++quad) {
      const auto [even, odd] = InPairs::Weights(strip + quad * kStepBytes + v * kVectorBytes);
      const auto pairs = hn::Add(hn::BitCast(HalfLanes(), even), hn::BitCast(HalfLanes(), odd));
      AddPairs(hn::BitCast(WordLanes(), pairs), ones, sum);
      if (!hn::AllFalse(HalfLanes(), hn::Gt(hn::Abs(pairs), hn::Set(HalfLanes(), 128))))
        hazards[quad] |= 1 << v;
    }
    hn::StoreU(sum, WordLanes(), sums + v * kLanes);
  }
}

template <typename Method>
ByteTile MakeByteTile(std::string_view name, double cycles) {
  return {.name = name,
          .rows = Method::kRows,
          .strip_columns = kStripColumns,
          .strips = Method::kStrips,
          .streamed_strips = kStreamedStrips,
          .quad_bytes = Method::kQuadBytes,
          .cycles = cycles,
          .multiply = MultiplyBytes<Method>,
          .stage = StageQuads<Method>,
          .sum_rows = SumByteRows<Method>,
          .pack = PackStrip,
          .survey = SurveyStrip};
}

}  // namespace

void FinishSums(const ByteProduct& product, const int32_t* sums, int64_t stride) {
  const auto finish = product.factors ? FinishByteTile<true> : FinishByteTile<false>;
  finish(product, 0, product.destination.rows, 0, product.destination.columns, sums, stride);
}

std::vector<ByteTile> ListByteTiles(bool has_centred_weights) {
  std::vector<ByteTile> tiles;
#if HWY_TARGET == HWY_AVX3
  if (HasVnni()) tiles.push_back(MakeByteTile<WithVnni>("vnni", 0.4));
#endif
#if QUERN_PINS_SUMS
  if (has_centred_weights) tiles.push_back(MakeByteTile<Guarded>("guarded", 0.95));
#endif
  if (!QUERN_PINS_SUMS || !has_centred_weights)
    tiles.push_back(MakeByteTile<InPairs>("pairs", 1.15));
  return tiles;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FinishSums);
void FinishByteSums(const ByteProduct& product, const int32_t* sums, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(FinishSums)(product, sums, stride);
}

HWY_EXPORT(ListByteTiles);
std::vector<ByteTile> ByteTiles(bool has_centred_weights) {
  return HWY_DYNAMIC_DISPATCH(ListByteTiles)(has_centred_weights);
}

}  // namespace quern::cpu
#endif
