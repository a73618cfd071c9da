#include "plugins/cpu/gemm/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/rounding.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

struct ScaledPairs : PairProducts {
  static constexpr bool kScales = true;
};

#if HWY_TARGET == HWY_AVX3
struct ScaledPairsWithVnni : ScaledPairs {
  static HWY_INLINE void AddProduct(Vector a, Vector b, Vector& sum) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};

struct Bfloat16Pairs : FloatArithmetic {
  static HWY_INLINE void AddProduct(Vector a, Vector b, Vector& sum) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
};
#endif

template <int kRows, int kVectors>
std::vector<Rounding> RoundingsOfTile() {
  // With AVX-512, the multiplication and the addition of pairs compete for the same two ports.
  Rounding int16{.name = "int16",
                 .attributes = QUERN_ALGORITHM_REDUCED_PRECISION,
                 .cost = HWY_TARGET == HWY_AVX3 ? 1.05 : 0.62,
                 .cycles_per_vector = 3,
                 .round_weights = RoundWeightsToInt16,
                 .round_rows = RoundRowsToInt16,
                 .multiply = MultiplyPanel<ScaledPairs, kRows, kVectors>};
#if HWY_TARGET == HWY_AVX3
  if (HasVnni()) {
    int16.cost = 0.52;
    int16.multiply = MultiplyPanel<ScaledPairsWithVnni, kRows, kVectors>;
  }
  if (HasBfloat16()) {
    // Its estimate is a little worse than that of int16, so that it runs only where timing shows a
    // gain for its far larger error.
    return {int16,
            {.name = "bfloat16",
             .attributes = QUERN_ALGORITHM_REDUCED_PRECISION | QUERN_ALGORITHM_BFLOAT16,
             .cost = 0.56,
             .cycles_per_vector = int16.cycles_per_vector,
             .round_weights = RoundWeightsToBfloat16,
             .round_rows = RoundRowsToBfloat16,
             .multiply = MultiplyPanel<Bfloat16Pairs, kRows, kVectors>}};
  }
#endif
  return {int16};
}

}  // namespace

std::vector<Rounding> RoundingsFor(const Tile& tile) {
  if constexpr (kHas32Registers) {
    if (tile.columns == 4 * kLanes) return RoundingsOfTile<6, 4>();
  }
  if (tile.columns != 2 * kLanes) return {};
  return RoundingsOfTile<(kHas32Registers ? 8 : 6), 2>();
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(RoundingsFor);
std::vector<Rounding> RoundingsFor(const Tile& tile) {
  return HWY_DYNAMIC_DISPATCH(RoundingsFor)(tile);
}

}  // namespace quern::cpu
#endif
