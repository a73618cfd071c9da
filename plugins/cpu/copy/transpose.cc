#include "plugins/cpu/copy/transpose.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/copy/transpose.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// Interleaving the halves log2(n) times transposes an n-by-n square.
HWY_INLINE void TransposeSquare(const float* from, int64_t from_stride, float* to,
                                int64_t to_stride) {
  Vector rows[kLanes], mixed[kLanes];
  QUERN_UNROLL for (int64_t r = 0; r < kLanes; ++r) rows[r] = Whole().Load(from + r * from_stride);
  QUERN_UNROLL for (int64_t width = 1; width < kLanes; width *= 2) {
    QUERN_UNROLL for (int64_t r = 0; r < kLanes / 2; ++r) {
      mixed[2 * r] = hn::InterleaveWholeLower(Floats(), rows[r], rows[r + kLanes / 2]);
      mixed[2 * r + 1] = hn::InterleaveWholeUpper(Floats(), rows[r], rows[r + kLanes / 2]);
    }
    QUERN_UNROLL for (int64_t r = 0; r < kLanes; ++r) rows[r] = mixed[r];
  }
  QUERN_UNROLL for (int64_t r = 0; r < kLanes; ++r) Whole().Store(rows[r], to + r * to_stride);
}

// For the colours of an image. The last vector overlaps the one before it.
HWY_INLINE void InterleaveThree(const float* from, int64_t from_stride, int64_t columns,
                                float* to) {
  for (int64_t next = 0; next < columns; next += kLanes) {
    const int64_t c = std::min(next, columns - kLanes);
    hn::StoreInterleaved3(Whole().Load(from + c), Whole().Load(from + from_stride + c),
                          Whole().Load(from + 2 * from_stride + c), Floats(), to + 3 * c);
  }
}

}  // namespace

void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  if (rows == 3 && to_stride == 3 && columns >= kLanes)
    return InterleaveThree(from, from_stride, columns, to);
  if (rows < kLanes || columns < kLanes) {
    for (int64_t c = 0; c < columns; ++c) {
      for (int64_t r = 0; r < rows; ++r) to[c * to_stride + r] = from[r * from_stride + c];
    }
    return;
  }
  // In blocks, which use up each cache line on both sides while it is there. The last squares
  // overlap the ones before them.
  constexpr int64_t kBlock = 64;
  for (int64_t top = 0; top < rows; top += kBlock) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const int64_t c = std::min(left, columns - kLanes);
      for (int64_t next = top; next < std::min(top + kBlock, rows); next += kLanes) {
        const int64_t r = std::min(next, rows - kLanes);
        TransposeSquare(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
      }
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(Transpose);
void Transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
               int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(Transpose)(from, from_stride, rows, columns, to, to_stride);
}

}  // namespace quern::cpu
#endif
