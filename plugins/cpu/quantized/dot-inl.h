// Sums of products of bytes. Highway compiles it once for each instruction set.
#if defined(QUERN_CPU_QUANTIZED_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUERN_CPU_QUANTIZED_DOT_INL_H_
#undef QUERN_CPU_QUANTIZED_DOT_INL_H_
#else
#define QUERN_CPU_QUANTIZED_DOT_INL_H_
#endif

#include <cstring>

#include "plugins/cpu/common/vector-inl.h"
#include "plugins/cpu/quantized/destination.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

using ByteLanes = hn::Repartition<uint8_t, Floats>;

// Weights are packed in strips of two vectors' columns, each of which is read from start to end.
inline constexpr int64_t kStripColumns = 2 * kLanes, kVectorBytes = 4 * kLanes;

// A product with few rows waits for memory. On an Ice Lake Xeon, a core reads 11 GB/s from one
// place, 13 from four at once and 14 from eight.
inline constexpr int kStreamedStrips = kHas32Registers ? 8 : 4;
inline constexpr int64_t kStreamAheadBytes = 2048;

HWY_INLINE Words LoadWords(const std::byte* from) {
  return hn::LoadU(WordLanes(), reinterpret_cast<const int32_t*>(from));
}

HWY_INLINE Words SplatWord(const std::byte* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(WordLanes(), word);
}

// Adds to each lane the two products of its pairs of int16. Here and below, `volatile` keeps GCC
// from loading all the operands of a tile first and spilling its sums, which halves the speed.
HWY_INLINE void AddPairs(Words a, Words b, Words& sum) {
#if QUERN_PINS_SUMS
  Words products;
  asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(products.raw)
               : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::Add(sum, hn::WidenMulPairwiseAdd(WordLanes(), hn::BitCast(HalfLanes(), a),
                                             hn::BitCast(HalfLanes(), b)));
#endif
}

#if HWY_TARGET == HWY_AVX3
// Adds to each lane the four products of its bytes. Only if HasVnni().
HWY_INLINE void AddQuads(Words unsigned_bytes, Words signed_bytes, Words& sum) {
  asm volatile("vpdpbusd %2, %1, %0"
               : "+v"(sum.raw)
               : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
}

// The same twice. As two statements, GCC would move the sum to another register and back.
HWY_INLINE void AddQuads(Words unsigned_bytes, Words signed_bytes, Words more_unsigned,
                         Words more_signed, Words& sum) {
  asm volatile("vpdpbusd %2, %1, %0; vpdpbusd %4, %3, %0"
               : "+&v"(sum.raw)
               : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw), "v"(more_unsigned.raw),
                 "v"(more_signed.raw));
}
#endif

// The hardware cannot predict where a tile's rows go.
HWY_INLINE void PrefetchRows(const Destination& to, int64_t first_row, int64_t rows) {
  constexpr int64_t kLineColumns = 16;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    for (int64_t column = 0; column < to.columns; column += kLineColumns) {
      __builtin_prefetch(to.outputs[row] + column);
      if (to.addends != nullptr) __builtin_prefetch(to.addends[row] + column);
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
