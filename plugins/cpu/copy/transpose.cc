#include "plugins/cpu/copy/transpose.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/copy/transpose.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// A square of more rows would not fit in the registers.
template <typename T>
using Side = hn::CappedTag<T, 16>;
template <typename T>
constexpr auto kSide = static_cast<int64_t>(hn::MaxLanes(Side<T>()));

// Interleaving the halves log2(n) times transposes an n-by-n square.
template <typename T>
HWY_INLINE void TransposeWhole(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int64_t kRows = kSide<T>;
  hn::Vec<Side<T>> rows[kRows], mixed[kRows];
  QUERN_UNROLL for (int64_t r = 0; r < kRows; ++r) rows[r] =
      hn::LoadU(Side<T>(), from + r * from_stride);
  QUERN_UNROLL for (int64_t width = 1; width < kRows; width *= 2) {
    QUERN_UNROLL for (int64_t r = 0; r < kRows / 2; ++r) {
      mixed[2 * r] = hn::InterleaveWholeLower(Side<T>(), rows[r], rows[r + kRows / 2]);
      mixed[2 * r + 1] = hn::InterleaveWholeUpper(Side<T>(), rows[r], rows[r + kRows / 2]);
    }
    QUERN_UNROLL for (int64_t r = 0; r < kRows; ++r) rows[r] = mixed[r];
  }
  QUERN_UNROLL for (int64_t r = 0; r < kRows; ++r)
      hn::StoreU(rows[r], Side<T>(), to + r * to_stride);
}

// AVX2 shuffles slowly between the halves of a vector. So the loads put each half where it belongs,
// and two squares of half the side are then transposed beside each other.
template <typename T>
HWY_INLINE void TransposeInHalves(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int64_t kRows = kSide<T> / 2;
  const hn::Half<Side<T>> half;
  QUERN_UNROLL for (int64_t column = 0; column < kSide<T>; column += kRows) {
    hn::Vec<Side<T>> rows[kRows], mixed[kRows];
    QUERN_UNROLL for (int64_t r = 0; r < kRows; ++r) {
      rows[r] = hn::Combine(Side<T>(), hn::LoadU(half, from + (kRows + r) * from_stride + column),
                            hn::LoadU(half, from + r * from_stride + column));
    }
    QUERN_UNROLL for (int64_t width = 1; width < kRows; width *= 2) {
      QUERN_UNROLL for (int64_t r = 0; r < kRows / 2; ++r) {
        mixed[2 * r] = hn::InterleaveLower(Side<T>(), rows[r], rows[r + kRows / 2]);
        mixed[2 * r + 1] = hn::InterleaveUpper(Side<T>(), rows[r], rows[r + kRows / 2]);
      }
      QUERN_UNROLL for (int64_t r = 0; r < kRows; ++r) rows[r] = mixed[r];
    }
    QUERN_UNROLL for (int64_t r = 0; r < kRows; ++r)
        hn::StoreU(rows[r], Side<T>(), to + (column + r) * to_stride);
  }
}

template <typename T>
HWY_INLINE void TransposeSquare(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  if constexpr (kSide<T> * sizeof(T) == 32) {
    TransposeInHalves(from, from_stride, to, to_stride);
  } else {
    TransposeWhole(from, from_stride, to, to_stride);
  }
}

// These two are for the colours of an image. The last vector overlaps the one before it.
template <typename T>
HWY_INLINE void InterleaveThree(const T* from, int64_t from_stride, int64_t columns, T* to) {
  constexpr Side<T> kTag;
  for (int64_t next = 0; next < columns; next += kSide<T>) {
    const int64_t c = std::min(next, columns - kSide<T>);
    hn::StoreInterleaved3(hn::LoadU(kTag, from + c), hn::LoadU(kTag, from + from_stride + c),
                          hn::LoadU(kTag, from + 2 * from_stride + c), kTag, to + 3 * c);
  }
}

template <typename T>
HWY_INLINE void SeparateThree(const T* from, int64_t rows, T* to, int64_t to_stride) {
  for (int64_t next = 0; next < rows; next += kSide<T>) {
    const int64_t r = std::min(next, rows - kSide<T>);
    hn::Vec<Side<T>> colours[3];
    hn::LoadInterleaved3(Side<T>(), from + 3 * r, colours[0], colours[1], colours[2]);
    QUERN_UNROLL for (int64_t c = 0; c < 3; ++c)
        hn::StoreU(colours[c], Side<T>(), to + c * to_stride + r);
  }
}

template <typename T>
void TransposeAs(const void* source, int64_t from_stride, int64_t rows, int64_t columns,
                 void* target, int64_t to_stride) {
  constexpr int64_t kSquare = kSide<T>;
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  if (rows == 3 && to_stride == 3 && columns >= kSquare)
    return InterleaveThree(from, from_stride, columns, to);
  if (columns == 3 && from_stride == 3 && rows >= kSquare)
    return SeparateThree(from, rows, to, to_stride);
  if (rows < kSquare || columns < kSquare) {
    // The longer side makes the inner loop.
    for (int64_t c = 0; rows >= columns && c < columns; ++c) {
      for (int64_t r = 0; r < rows; ++r) to[c * to_stride + r] = from[r * from_stride + c];
    }
    for (int64_t r = 0; rows < columns && r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
    }
    return;
  }
  // In blocks, which use up each cache line on both sides while it is there. The last squares
  // overlap the ones before them.
  constexpr int64_t kBlock = 64;
  for (int64_t top = 0; top < rows; top += kBlock) {
    for (int64_t left = 0; left < columns; left += kSquare) {
      const int64_t c = std::min(left, columns - kSquare);
      for (int64_t next = top; next < std::min(top + kBlock, rows); next += kSquare) {
        const int64_t r = std::min(next, rows - kSquare);
        TransposeSquare(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
      }
    }
  }
}

}  // namespace

void TransposeElements(int64_t element_bytes, const void* from, int64_t from_stride, int64_t rows,
                       int64_t columns, void* to, int64_t to_stride) {
  const auto transpose = element_bytes == 4   ? TransposeAs<float>
                         : element_bytes == 1 ? TransposeAs<uint8_t>
                         : element_bytes == 2 ? TransposeAs<uint16_t>
                                              : TransposeAs<uint64_t>;
  transpose(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(TransposeElements);
void TransposeElements(int64_t element_bytes, const void* from, int64_t from_stride, int64_t rows,
                       int64_t columns, void* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(TransposeElements)(element_bytes, from, from_stride, rows, columns, to,
                                          to_stride);
}

}  // namespace quern::cpu
#endif
