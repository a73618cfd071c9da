#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/narrow_tile.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

struct Float16Weights : FloatArithmetic {
  static constexpr int64_t kWeightBytes = 2;

  static HWY_INLINE Vector Weights(const float* term, int v) {
    return hn::PromoteTo(Floats(),
                         Whole().Load(reinterpret_cast<const hwy::float16_t*>(term) + v * kLanes));
  }
};

// A lane holds a weight of each of two vectors, so that a shift or a mask widens it.
struct Bfloat16Weights : FloatArithmetic {
  static constexpr int64_t kWeightBytes = 2;

  static HWY_INLINE Vector Weights(const float* term, int v) {
    const Words pairs = hn::BitCast(WordLanes(), Whole().Load(term + v / 2 * kLanes));
    return hn::BitCast(Floats(), v % 2 == 0 ? hn::ShiftLeft<16>(pairs)
                                            : hn::And(pairs, hn::Set(WordLanes(), ~0xFFFF)));
  }
};

}  // namespace

Tile NarrowTile(QuernDataType weight_type) {
  constexpr int kRows = 6, kVectors = kHas32Registers ? 4 : 2;
  return {.rows = kRows,
          .columns = kVectors * kLanes,
          .multiply = weight_type == QUERN_FLOAT16
                          ? MultiplyPanel<Float16Weights, kRows, kVectors>
                          : MultiplyPanel<Bfloat16Weights, kRows, kVectors>,
          .weight_type = weight_type,
          .term_floats = kVectors * kLanes / 2};
}

int64_t NarrowPlace(const Tile& tile, int64_t column) {
  if (tile.weight_type == QUERN_FLOAT16) return column;
  const int64_t vector = column / kLanes;
  return (vector / 2 * kLanes + column % kLanes) * 2 + vector % 2;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(NarrowTile);
Tile NarrowTile(QuernDataType weight_type) { return HWY_DYNAMIC_DISPATCH(NarrowTile)(weight_type); }

HWY_EXPORT(NarrowPlace);
int64_t NarrowPlace(const Tile& tile, int64_t column) {
  return HWY_DYNAMIC_DISPATCH(NarrowPlace)(tile, column);
}

}  // namespace quern::cpu
#endif
