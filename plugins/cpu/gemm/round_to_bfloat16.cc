// A bfloat16 has the range of a float32, so nothing is scaled. Only a number that would round to
// infinity, or that is not finite, keeps its row or panel in float32.
#include <algorithm>
#include <cmath>

#include "plugins/cpu/gemm/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/round_to_bfloat16.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// The nearest bfloat16 is in the upper half of each word. A tie goes away from zero.
HWY_INLINE Words Rounded(Vector values, Peak& peak) {
  peak.Include(hn::Abs(values));
  return hn::Add(hn::BitCast(WordLanes(), values), hn::Set(WordLanes(), 0x8000));
}

HWY_INLINE float ScaleFor(const Peak& peak) { return peak.Value() < 0x1p127F ? 1 : NAN; }

}  // namespace

void RoundWeightsToBfloat16(const WeightsToRound& all) {
  const int64_t width = all.panel_columns;
  for (int64_t panel = 0; panel < all.panel_count; ++panel) {
    const float* weights = all.panels + panel * all.panel_floats;
    float* scales = all.rounded + panel * all.rounded_floats;
    Peak peak;
    for (int64_t k = 0; k < all.terms; k += 2) {
      for (int64_t c = 0; c < width; c += kLanes) {
        const auto term = [&](int64_t i) HWY_ATTR {
          return Rounded(i < all.terms ? Whole().Load(weights + i * width + c) : Splat(0), peak);
        };
        const auto pairs = hn::InterleaveOdd(HalfLanes(), hn::BitCast(HalfLanes(), term(k)),
                                             hn::BitCast(HalfLanes(), term(k + 1)));
        Whole().Store(hn::BitCast(Floats(), pairs), scales + (1 + k / 2) * width + c);
      }
    }
    std::fill_n(scales, width, ScaleFor(peak));
  }
}

HWY_FLATTEN void RoundRowsToBfloat16(const PanelProduct& product, const float* /*factors*/,
                                     const RoundedRows& to) {
  const PanelProduct p = product;
  for (int64_t row = 0; row < p.rows; ++row) {
    auto* halves = reinterpret_cast<int16_t*>(to.pairs + row * to.row_floats);
    Peak peak;
    for (int64_t tap = 0; tap < p.taps; ++tap, halves += p.depth) {
      const float* terms = p.inputs[tap * p.rows + row] + p.input_offset;
      ForEachVector(p.depth, [&](auto access, int64_t k) HWY_ATTR {
        const Words upper = hn::ShiftRight<16>(Rounded(access.Load(terms + k), peak));
        Whole().Store(hn::DemoteTo(hn::Rebind<int16_t, Floats>(), upper), halves + k);
      });
    }
    *halves = 0;
    to.scales[row] = ScaleFor(peak);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(RoundWeightsToBfloat16);
void RoundWeightsToBfloat16(const WeightsToRound& weights) {
  HWY_DYNAMIC_DISPATCH(RoundWeightsToBfloat16)(weights);
}

HWY_EXPORT(RoundRowsToBfloat16);
void RoundRowsToBfloat16(const PanelProduct& product, const float* factors, const RoundedRows& to) {
  HWY_DYNAMIC_DISPATCH(RoundRowsToBfloat16)(product, factors, to);
}

}  // namespace quern::cpu
#endif
