// Each row of a pass, and each column of its weights, is scaled to a fixed 2-norm and rounded. By
// the Cauchy-Schwarz inequality their sum of products then fits an int32, whatever wraps on the
// way.
//
// An error is then a share of the norm, where a float's is a share of the term itself. That is as
// good only if no few terms make up the norm, so other rows and panels stay in float32.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "plugins/cpu/gemm/rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/gemm/round_to_int16.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// No term of a row can pass its norm, so its largest need not be found. Rounding adds at most 12 to
// either norm.
constexpr float kRowNorm = 32'700, kColumnNorm = 65'500, kLargestWeight = 32'767;
static_assert((kRowNorm + 12.0) * (kColumnNorm + 12.0) < 0x1p31 && kMaxRoundedTerms <= 576);
// The least ratio of the 1-norm to the 2-norm. It takes seven equal terms to reach it.
constexpr float kMinSpread = 2.5F;
// Within these, no square and no scale overflows or vanishes.
constexpr float kMinMagnitude = 1e-15F, kMaxMagnitude = 1e15F, kMinWeight = 1e-30F;
// A term with a smaller one has no weight in any column, and counts as dead.
constexpr float kLeastFactor = 1e-36F;

// One vector of the columns of a panel. While they are being rounded, their scales hold the
// inverses of their largest weights.
struct Columns {
  Columns(const WeightsToRound& all, int64_t panel, int64_t first)
      : weights(all.panels + panel * all.panel_floats + first),
        scales(all.rounded + panel * all.rounded_floats + first),
        stride(all.panel_columns),
        terms(all.terms) {}

  // As a share of the column's largest, or 0 in a column that is left out.
  HWY_INLINE Vector Share(int64_t term, Vector inverse_peaks) const {
    return hn::IfThenElseZero(hn::Gt(inverse_peaks, Splat(0)),
                              hn::Mul(Whole().Load(weights + term * stride), inverse_peaks));
  }

  const float* weights;
  float* scales;
  int64_t stride, terms;
};

// Adds each term's shares to `totals`. A column that cannot be rounded gets a scale of
// NaN.
HWY_INLINE void Survey(const Columns& columns, float* totals) {
  Words bits = hn::Zero(WordLanes());
  for (int64_t k = 0; k < columns.terms; ++k) {
    const Vector magnitudes = hn::Abs(Whole().Load(columns.weights + k * columns.stride));
    bits = hn::Max(bits, hn::BitCast(WordLanes(), magnitudes));
  }
  const Vector peaks = hn::BitCast(Floats(), bits);
  const Vector inverse = hn::IfThenElse(
      hn::And(hn::Ge(peaks, Splat(kMinWeight)), hn::Le(peaks, Splat(kMaxMagnitude))),
      hn::Div(Splat(1), peaks), hn::IfThenZeroElse(hn::Lt(peaks, Splat(FLT_MIN)), Splat(NAN)));
  Whole().Store(inverse, columns.scales);
  for (int64_t k = 0; k < columns.terms; ++k, totals += kLanes)
    Whole().Store(hn::Add(hn::Abs(columns.Share(k, inverse)), Whole().Load(totals)), totals);
}

// `divisors` are the inverses of the terms' factors, and `dead_terms` have no weight in any column.
// Returns whether the columns suit it.
HWY_INLINE bool Round(const Columns& columns, const float* divisors, int64_t dead_terms) {
  const Vector inverse_peaks = Whole().Load(columns.scales), zero = Splat(0);
  const auto balanced = [&](int64_t k) HWY_ATTR {
    return hn::Mul(columns.Share(k, inverse_peaks), Splat(divisors[k]));
  };
  Vector squares = zero, total = zero, largest = zero;
  for (int64_t k = 0; k < columns.terms; ++k) {
    const Vector magnitude = hn::Abs(balanced(k));
    squares = hn::MulAdd(magnitude, magnitude, squares);
    total = hn::Add(total, magnitude);
    largest = hn::Max(largest, magnitude);
  }
  const auto live = hn::Gt(inverse_peaks, zero);
  const Vector norms = hn::Sqrt(squares);
  const Vector multipliers = hn::IfThenElseZero(
      live, hn::Min(hn::Div(Splat(kColumnNorm), norms), hn::Div(Splat(kLargestWeight), largest)));
  Words zeros = hn::Zero(WordLanes());
  const auto rounded = [&](int64_t k) HWY_ATTR {
    if (k == columns.terms) return hn::Zero(WordLanes());
    const Words steps = hn::NearestInt(hn::Mul(balanced(k), multipliers));
    zeros = hn::Sub(zeros, hn::VecFromMask(WordLanes(), hn::Eq(steps, hn::Zero(WordLanes()))));
    return steps;
  };
  float* pairs = columns.scales;
  for (int64_t k = 0; k < columns.terms; k += 2) {
    const Words low = hn::And(rounded(k), hn::Set(WordLanes(), 0xFFFF));
    Whole().Store(hn::BitCast(Floats(), hn::Or(low, hn::ShiftLeft<16>(rounded(k + 1)))),
                  pairs += columns.stride);
  }
  Whole().Store(hn::IfThenElseZero(live, hn::Div(hn::Div(Splat(1), multipliers), inverse_peaks)),
                columns.scales);
  // Where many weights are zero, as when a matrix selects or is made of blocks, an output may come
  // from just those terms of a row that are too small for its scale.
  const auto most_zeros = static_cast<float>(3 * dead_terms + columns.terms) / 4;
  const auto uneven = hn::Or(hn::Gt(hn::ConvertTo(Floats(), zeros), Splat(most_zeros)),
                             hn::Lt(total, hn::Mul(norms, Splat(kMinSpread))));
  return hn::AllFalse(Floats(), hn::Or(hn::And(live, uneven), hn::IsNaN(inverse_peaks)));
}

// Several rows are summed together, since each sum waits for its last step.
constexpr int64_t kRowsTogether = 4, kStagedFloats = kMaxRoundedTerms + kRoundingSlack;

struct Norms {
  float total, squares;
};

// Lays the rows' terms end to end, times their factors, and zeros after them.
HWY_INLINE void Stage(const PanelProduct& p, int64_t first_row, const float* factors,
                      float (&staged)[kRowsTogether][kStagedFloats],
                      Norms (&norms)[kRowsTogether]) {
  Vector totals[kRowsTogether], squares[kRowsTogether];
  QUERN_UNROLL for (int r = 0; r < kRowsTogether; ++r) totals[r] = squares[r] = Splat(0);
  for (int64_t tap = 0, done = 0; tap < p.taps; ++tap, done += p.depth) {
    const float* rows[kRowsTogether];
    QUERN_UNROLL for (int r = 0; r < kRowsTogether; ++r) rows[r] =
        p.inputs[tap * p.rows + std::min(first_row + r, p.rows - 1)] + p.input_offset;
    ForEachVector(p.depth, [&](auto access, int64_t k) HWY_ATTR {
      const Vector factor = Whole().Load(factors + done + k);
      QUERN_UNROLL for (int r = 0; r < kRowsTogether; ++r) {
        const Vector term = hn::Mul(access.Load(rows[r] + k), factor);
        Whole().Store(term, staged[r] + done + k);
        totals[r] = hn::Add(totals[r], hn::Abs(term));
        squares[r] = hn::MulAdd(term, term, squares[r]);
      }
    });
  }
  QUERN_UNROLL for (int r = 0; r < kRowsTogether; ++r)
      norms[r] = {hn::ReduceSum(Floats(), totals[r]), hn::ReduceSum(Floats(), squares[r])};
}

}  // namespace

// Inputs of very different sizes tend to meet weights that make up for it. So each term's typical
// weight moves from the weights to the rows, which leaves both even.
HWY_FLATTEN void RoundWeightsToInt16(const WeightsToRound& all) {
  HWY_ALIGN float totals[kMaxRoundedTerms * kLanes];
  float divisors[kMaxRoundedTerms];
  std::fill_n(totals, all.terms * kLanes, 0.0F);
  for (int64_t panel = 0; panel < all.panel_count; ++panel) {
    for (int64_t first = 0; first < all.panel_columns; first += kLanes)
      Survey(Columns(all, panel, first), totals);
  }
  const auto columns = static_cast<float>(all.panel_count * all.panel_columns);
  for (int64_t k = 0; k < all.terms; ++k) {
    const float mean = hn::ReduceSum(Floats(), Whole().Load(totals + k * kLanes)) / columns;
    all.factors[k] = mean < kLeastFactor ? 0 : mean;
    divisors[k] = mean < kLeastFactor ? 0 : 1 / mean;
  }
  std::fill_n(all.factors + all.terms, kRoundingSlack, 0.0F);
  const int64_t dead_terms = std::count(all.factors, all.factors + all.terms, 0.0F);
  for (int64_t panel = 0; panel < all.panel_count; ++panel) {
    bool suits = true;
    for (int64_t first = 0; first < all.panel_columns; first += kLanes)
      suits &= Round(Columns(all, panel, first), divisors, dead_terms);
    if (!suits) all.rounded[panel * all.rounded_floats] = NAN;
  }
}

HWY_FLATTEN void RoundRowsToInt16(const PanelProduct& product, const float* factors,
                                  const RoundedRows& destination) {
  // Vector stores may alias anything, so whatever is read after them must be a local.
  const PanelProduct p = product;
  const RoundedRows to = destination;
  const int64_t terms = p.taps * p.depth;
  HWY_ALIGN float staged[kRowsTogether][kStagedFloats];
  for (float* row : staged) std::fill_n(row + terms, 2 * kLanes, 0.0F);
  for (int64_t first = 0; first < p.rows; first += kRowsTogether) {
    Norms norms[kRowsTogether];
    Stage(p, first, factors, staged, norms);
    for (int64_t r = 0; r < std::min(kRowsTogether, p.rows - first); ++r) {
      const auto [total, squares] = norms[r];
      const float norm = hn::GetLane(hn::Sqrt(hn::Set(hn::CappedTag<float, 1>(), squares)));
      const bool suits = norm > kMinMagnitude && norm < kMaxMagnitude && total >= kMinSpread * norm;
      to.scales[first + r] = suits || total == 0 ? norm * (1 / kRowNorm) : NAN;
      const Vector multiplier = Splat(suits ? kRowNorm / norm : 0);
      auto* halves = reinterpret_cast<int16_t*>(to.pairs + (first + r) * to.row_floats);
      for (int64_t k = 0; k < terms; k += 2 * kLanes) {
        const auto steps = [&](int64_t at) HWY_ATTR {
          return hn::NearestIntInRange(WordLanes(),
                                       hn::Mul(Whole().Load(staged[r] + at), multiplier));
        };
        hn::StoreU(hn::OrderedDemote2To(HalfLanes(), steps(k), steps(k + kLanes)), HalfLanes(),
                   halves + k);
      }
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(RoundWeightsToInt16);
void RoundWeightsToInt16(const WeightsToRound& weights) {
  HWY_DYNAMIC_DISPATCH(RoundWeightsToInt16)(weights);
}

HWY_EXPORT(RoundRowsToInt16);
void RoundRowsToInt16(const PanelProduct& product, const float* factors, const RoundedRows& to) {
  HWY_DYNAMIC_DISPATCH(RoundRowsToInt16)(product, factors, to);
}

}  // namespace quern::cpu
#endif
