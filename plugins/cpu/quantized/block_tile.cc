#include "plugins/cpu/quantized/block_tile.h"

#include <algorithm>

#include "plugins/sdk/problem.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/quantized/block_tile.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/quantized/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWordRowBytes = 2 * kVectorBytes;
constexpr int64_t kPanelColumns = kStreamedStrips * kStripColumns;

// One block of a strip. `v` picks one of its two vectors of columns.
template <int kBits>
struct Block {
  static constexpr int kTermsPerWord = 32 / kBits;
  static constexpr float kRange = 1 << kBits;

  HWY_INLINE Vector Scales(int v) const {
    return Whole().Load(reinterpret_cast<const float*>(parameters) + v * kLanes);
  }
  HWY_INLINE Vector Zeros(int v) const {
    const std::byte* first = parameters + kWordRowBytes;
    if (zeros == BlockFormat::Zeros::kAbsent) return Splat(kRange / 2);
    if (zeros == BlockFormat::Zeros::kFloats)
      return Whole().Load(reinterpret_cast<const float*>(first) + v * kLanes);
    const auto bytes = Whole().Load(reinterpret_cast<const uint8_t*>(first) + v * kLanes);
    return hn::ConvertTo(Floats(), hn::PromoteTo(WordLanes(), bytes));
  }

  // kRange plus a term of each word, which takes only a shift into the top of a mantissa.
  static HWY_INLINE Vector Raised(Words words, int term) {
    const int shift = 23 - kBits - (term % 4 * 8 + term / 4 * 4);
    const Words moved =
        shift >= 0 ? hn::ShiftLeftSame(words, shift) : hn::ShiftRightSame(words, -shift);
    return hn::BitCast(Floats(),
                       hn::OrAnd(hn::BitCast(WordLanes(), Splat(kRange)), moved,
                                 hn::Set(WordLanes(), ((1 << kBits) - 1) << (23 - kBits))));
  }

  const std::byte *words, *parameters;
  BlockFormat::Zeros zeros;
};

HWY_INLINE void PrefetchAhead(const std::byte* at, int64_t bytes) {
  QUERN_UNROLL for (int64_t line = 0; line < bytes; line += 64)
      __builtin_prefetch(at + kStreamAheadBytes + line);
}

struct InFloats {
  static constexpr int kRows = 4;
  static constexpr int64_t kTermBytes = 4, kBlockBytes = 0;

  static void Stage(const float* row, int64_t depth, const BlockFormat& format, std::byte* staged) {
    auto* first = reinterpret_cast<float*>(staged);
    std::fill(std::copy_n(row, depth, first), first + format.blocks * format.terms, 0.0F);
  }

  // The totals of neighbouring rows are kPanelColumns apart.
  template <int kHeight, int kBits>
  static HWY_INLINE void Add(const Block<kBits>& block, const std::byte* inputs, int64_t row_bytes,
                             float* totals) {
    Vector sums[kHeight][2], zeros[2];
    QUERN_UNROLL for (int v = 0; v < 2; ++v) {
      zeros[v] = hn::Add(block.Zeros(v), Splat(Block<kBits>::kRange));
      QUERN_UNROLL for (int r = 0; r < kHeight; ++r) sums[r][v] = hn::Zero(Floats());
    }
    for (const std::byte* at = block.words; at != block.parameters; at += kWordRowBytes) {
      PrefetchAhead(at, kWordRowBytes);
      const Words words[] = {LoadWords(at), LoadWords(at + kVectorBytes)};
      QUERN_UNROLL for (int term = 0; term < Block<kBits>::kTermsPerWord; ++term) {
        QUERN_UNROLL for (int v = 0; v < 2; ++v) {
          const Vector weights = hn::Sub(Block<kBits>::Raised(words[v], term), zeros[v]);
          QUERN_UNROLL for (int r = 0; r < kHeight; ++r) {
            Accumulate(Splat(reinterpret_cast<const float*>(inputs + r * row_bytes)[term]), weights,
                       sums[r][v]);
          }
        }
      }
      inputs += Block<kBits>::kTermsPerWord * kTermBytes;
    }
    QUERN_UNROLL for (int v = 0; v < 2; ++v) {
      const Vector scales = block.Scales(v);
      QUERN_UNROLL for (int r = 0; r < kHeight; ++r) {
        float* total = totals + r * kPanelColumns + v * kLanes;
        Whole().Store(hn::MulAdd(sums[r][v], scales, Whole().Load(total)), total);
      }
    }
  }
};

// The lower and the upper half of each byte.
struct Nibbles {
  Words low, high;
};

HWY_INLINE Nibbles SplitBytes(Words words) {
  const Words mask = hn::Set(WordLanes(), 0x0F0F0F0F);
  return {hn::And(words, mask), hn::And(hn::ShiftRight<4>(words), mask)};
}

// Products with four bits are too small to saturate a sum of 16 bits.
struct ByNibbles {
  static constexpr int kRows = kHas32Registers ? 6 : 3;

  static HWY_INLINE Words Pairs(Words nibbles, Words inputs) {
    return hn::BitCast(WordLanes(), hn::SatWidenMulPairwiseAdd(
                                        HalfLanes(), hn::BitCast(ByteLanes(), nibbles),
                                        hn::BitCast(hn::RebindToSigned<ByteLanes>(), inputs)));
  }
  template <int kBits>
  static HWY_INLINE void Add(Words /*words*/, Nibbles nibbles, const std::byte* inputs,
                             Words& sum) {
    const Words ones = hn::Set(WordLanes(), 0x00010001);
    const Words low = Pairs(nibbles.low, SplatWord(inputs)),
                high = Pairs(nibbles.high, SplatWord(inputs + (kBits == 4 ? 4 : 0)));
    if constexpr (kBits == 4) {
      const auto both = hn::Add(hn::BitCast(HalfLanes(), low), hn::BitCast(HalfLanes(), high));
      AddPairs(hn::BitCast(WordLanes(), both), ones, sum);
    } else {
      AddPairs(low, ones, sum);
      AddPairs(high, hn::ShiftLeft<4>(ones), sum);
    }
  }
};

#if HWY_TARGET == HWY_AVX3
struct ByVnni {
  static constexpr int kRows = 6;

  template <int kBits>
  static HWY_INLINE void Add(Words words, Nibbles nibbles, const std::byte* inputs, Words& sum) {
    if constexpr (kBits == 4) {
      AddQuads(nibbles.low, SplatWord(inputs), nibbles.high, SplatWord(inputs + 4), sum);
    } else {
      AddQuads(words, SplatWord(inputs), sum);
    }
  }
};
#endif

// A staged block has its int8 terms, and then as floats their scale and their sum.
HWY_NOINLINE void RoundRow(const float* row, int64_t depth, const BlockFormat& format,
                           std::byte* staged) {
  const int64_t terms = format.terms;
  for (int64_t first = 0; first < depth; first += terms, staged += terms + 8) {
    const int64_t count = std::min(terms, depth - first);
    Peak peak;
    ForEachVector(count, [&](auto access, int64_t i)
                             HWY_ATTR { peak.Include(hn::Abs(access.Load(row + first + i))); });
    const BlockRounding rounding(peak.Value());
    const int64_t rounded = rounding.inverse == 0 ? 0 : count;
    auto* integers = reinterpret_cast<int8_t*>(staged);
    Words sum = hn::Zero(WordLanes());
    ForEachVector(rounded, [&](auto access, int64_t i) HWY_ATTR {
      const Words steps =
          hn::NearestInt(hn::Mul(access.Load(row + first + i), Splat(rounding.inverse)));
      sum = hn::Add(sum, steps);
      access.Store(hn::DemoteTo(hn::Rebind<int8_t, Floats>(), steps), integers + i);
    });
    std::fill(integers + rounded, integers + terms, 0);
    const float parameters[] = {rounding.scale,
                                static_cast<float>(hn::ReduceSum(WordLanes(), sum))};
    std::memcpy(staged + terms, parameters, sizeof(parameters));
  }
}

template <typename Dot>
struct InBytes {
  static constexpr int kRows = Dot::kRows;
  static constexpr int64_t kTermBytes = 1, kBlockBytes = 8;

  static void Stage(const float* row, int64_t depth, const BlockFormat& format, std::byte* staged) {
    RoundRow(row, depth, format, staged);
  }

  template <int kHeight, int kBits>
  static HWY_INLINE void Add(const Block<kBits>& block, const std::byte* inputs, int64_t row_bytes,
                             float* totals) {
    Words sums[kHeight][2];
    QUERN_UNROLL for (int r = 0; r < kHeight; ++r) sums[r][0] = sums[r][1] = hn::Zero(WordLanes());
    const std::byte* at = block.words;
    do {
      PrefetchAhead(at, kWordRowBytes);
      const Words words[] = {LoadWords(at), LoadWords(at + kVectorBytes)};
      const Nibbles nibbles[] = {SplitBytes(words[0]), SplitBytes(words[1])};
      QUERN_UNROLL for (int r = 0; r < kHeight; ++r) {
        QUERN_UNROLL for (int v = 0; v < 2; ++v) {
          Dot::template Add<kBits>(words[v], nibbles[v], inputs + r * row_bytes, sums[r][v]);
        }
      }
      inputs = Opaque(inputs + Block<kBits>::kTermsPerWord);
      at += kWordRowBytes;
    } while (at != block.parameters);
    QUERN_UNROLL for (int v = 0; v < 2; ++v) {
      const Vector scales = block.Scales(v), zeros = block.Zeros(v);
      QUERN_UNROLL for (int r = 0; r < kHeight; ++r) {
        const auto* own = reinterpret_cast<const float*>(inputs + r * row_bytes);
        const Vector sum = hn::NegMulAdd(zeros, Splat(own[1]), hn::ConvertTo(Floats(), sums[r][v]));
        float* total = totals + r * kPanelColumns + v * kLanes;
        Whole().Store(hn::MulAdd(sum, hn::Mul(scales, Splat(own[0])), Whole().Load(total)), total);
      }
    }
  }
};

// It takes a block of each strip in turn, so that memory delivers them all at once.
template <typename Method, int kHeight, int kBits>
HWY_NOINLINE HWY_FLATTEN void SumBlocks(const BlockProduct& product, int64_t row, int64_t rows,
                                        float* totals) {
  if constexpr (kHeight > 1) {
    if (rows < kHeight) return SumBlocks<Method, kHeight - 1, kBits>(product, row, rows, totals);
  }
  const BlockProduct p = product;
  const int64_t block_bytes = p.format.BlockBytes(kStripColumns),
                word_bytes = p.format.ScalesOffset(kStripColumns);
  const std::byte* inputs = p.inputs + row * p.row_bytes;
  for (int64_t b = 0; b < p.format.blocks; ++b) {
    const std::byte* words = p.weights + b * block_bytes;
    for (int64_t c = 0; c < p.destination.columns; c += kStripColumns, words += p.strip_bytes) {
      PrefetchAhead(words + word_bytes, kWordRowBytes + kStripColumns);
      Method::template Add<kHeight>(Block<kBits>{words, words + word_bytes, p.format.zeros}, inputs,
                                    p.row_bytes, totals + c);
    }
    inputs += p.format.terms * Method::kTermBytes + Method::kBlockBytes;
  }
}

template <typename Method>
void MultiplyBlocks(const BlockProduct& product) {
  HWY_ALIGN float totals[Method::kRows * kPanelColumns];
  const Destination to = product.destination;
  const auto sum = product.format.bits == 4 ? SumBlocks<Method, Method::kRows, 4>
                                            : SumBlocks<Method, Method::kRows, 8>;
  for (int64_t row = 0, tiles = sdk::CeilDiv(to.rows, Method::kRows); tiles > 0; --tiles) {
    const int64_t height = (to.rows - row) / tiles;
    PrefetchRows(to, row, height);
    for (int64_t r = 0; r < height; ++r)
      std::fill_n(totals + r * kPanelColumns, sdk::RoundUp(to.columns, kStripColumns), 0.0F);
    sum(product, row, height, totals);
    for (int64_t r = 0; r < height; ++r, ++row) {
      const float* addend = to.addends ? to.addends[row] : nullptr;
      float* output = to.outputs[row];
      ForEachVector(to.columns, [&](auto access, int64_t c) HWY_ATTR {
        Finish(access, Whole().Load(totals + r * kPanelColumns + c), to.bias, addend, to.clamp,
               output, c);
      });
    }
  }
}

template <int kBits>
HWY_FLATTEN void ExpandTerms(BlockFormat format, const std::byte* strip, int64_t term, int64_t end,
                             float* to, int64_t stride) {
  constexpr int kTerms = Block<kBits>::kTermsPerWord;
  for (int64_t b = term / format.terms; term < end; ++b) {
    const std::byte* words = strip + b * format.BlockBytes(kStripColumns);
    const Block<kBits> block{words, words + format.ScalesOffset(kStripColumns), format.zeros};
    const Vector range = Splat(Block<kBits>::kRange);
    const Vector zeros[] = {hn::Add(block.Zeros(0), range), hn::Add(block.Zeros(1), range)},
                 scales[] = {block.Scales(0), block.Scales(1)};
    words += (term - b * format.terms) / kTerms * kWordRowBytes;
    for (; term < end && words != block.parameters; term += kTerms, words += kWordRowBytes) {
      const Words pair[] = {LoadWords(words), LoadWords(words + kVectorBytes)};
      QUERN_UNROLL for (int i = 0; i < kTerms; ++i, to += stride) {
        QUERN_UNROLL for (int v = 0; v < 2; ++v) {
          Whole().Store(hn::Mul(hn::Sub(Block<kBits>::Raised(pair[v], i), zeros[v]), scales[v]),
                        to + v * kLanes);
        }
      }
    }
  }
}

template <typename Method>
BlockTile MakeBlockTile(std::string_view name, double cycles) {
  return {.name = name,
          .rows = Method::kRows,
          .strip_columns = kStripColumns,
          .strips = kStreamedStrips,
          .term_bytes = Method::kTermBytes,
          .block_bytes = Method::kBlockBytes,
          .cycles = cycles,
          .stage = Method::Stage,
          .multiply = MultiplyBlocks<Method>};
}

}  // namespace

BlockTile FloatBlockTile() { return MakeBlockTile<InFloats>("direct", 1); }

std::vector<BlockTile> IntegerBlockTiles() {
  std::vector<BlockTile> tiles;
#if HWY_TARGET == HWY_AVX3
  if (HasVnni()) tiles.push_back(MakeBlockTile<InBytes<ByVnni>>("vnni", 0.22));
#endif
  tiles.push_back(MakeBlockTile<InBytes<ByNibbles>>("nibbles", 0.4));
  return tiles;
}

void ExpandStrip(const BlockFormat& format, const std::byte* strip, int64_t first, int64_t terms,
                 float* to, int64_t stride) {
  (format.bits == 4 ? ExpandTerms<4> : ExpandTerms<8>)(format, strip, first, first + terms, to,
                                                       stride);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FloatBlockTile);
BlockTile FloatBlockTile() { return HWY_DYNAMIC_DISPATCH(FloatBlockTile)(); }

HWY_EXPORT(IntegerBlockTiles);
std::vector<BlockTile> IntegerBlockTiles() { return HWY_DYNAMIC_DISPATCH(IntegerBlockTiles)(); }

HWY_EXPORT(ExpandStrip);
void ExpandStrip(const BlockFormat& format, const std::byte* strip, int64_t first, int64_t terms,
                 float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(ExpandStrip)(format, strip, first, terms, to, stride);
}

}  // namespace quern::cpu
#endif
