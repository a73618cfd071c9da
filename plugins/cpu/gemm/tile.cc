#include "plugins/cpu/gemm/tile.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/tile.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// Widened pairs do two products a lane like the instructions for bytes, and unlike those never
// saturate.
struct PairArithmetic : PairProducts {
  static HWY_INLINE Vector Add(Vector a, Vector b) {
    return hn::BitCast(Floats(), hn::Add(hn::BitCast(WordLanes(), a), hn::BitCast(WordLanes(), b)));
  }
};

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
Tile OneRowTile() { return MakeTile<6, 4>(); }
#else
std::vector<Tile> Tiles() { return {MakeTile<6, 2>(), MakeTile<4, 3>(1.04)}; }
Tile IntegerTile() { return MakeTile<6, 2, PairArithmetic>(); }
Tile OneRowTile() { return MakeTile<1, 8>(); }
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

HWY_EXPORT(OneRowTile);
Tile OneRowTile() { return HWY_DYNAMIC_DISPATCH(OneRowTile)(); }

HWY_EXPORT(IntegerTile);
Tile IntegerTile() { return HWY_DYNAMIC_DISPATCH(IntegerTile)(); }

}  // namespace quern::cpu
#endif
