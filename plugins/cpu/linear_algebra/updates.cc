#include "plugins/cpu/linear_algebra/updates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/linear_algebra/updates.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

void EliminateBelow(double* corner, int64_t stride, int64_t size) {
  const hn::ScalableTag<double> tag;
  constexpr int64_t kDoubles = HWY_LANES(double);
  for (int64_t i = 1; i < size; ++i) {
    double* row = corner + i * stride;
    const double factor = row[0] / corner[0];
    int64_t j = 1;
    // Nothing is fused, so that equal rows cancel exactly and every processor gives the same.
    for (; j + kDoubles <= size; j += kDoubles) {
      const auto product = hn::Mul(hn::Set(tag, factor), hn::LoadU(tag, corner + j));
      hn::StoreU(hn::Sub(hn::LoadU(tag, row + j), product), tag, row + j);
    }
    for (; j < size; ++j) row[j] -= factor * corner[j];
  }
}

// So many sums hide the latency of each.
constexpr int64_t kStateVectors = 4;

// Adds up the state's rows, each times weight(row), in kStateVectors vectors from its left edge.
template <typename Weight>
HWY_INLINE void WeighStateRows(const float* state, int64_t depth, Weight weight,
                               Vector (&sums)[kStateVectors]) {
  QUERN_UNROLL for (Vector& sum : sums) sum = Splat(0);
  for (int64_t row = 0; row < depth; ++row) {
    const Vector factor = Splat(weight(row));
    QUERN_UNROLL for (int64_t i = 0; i < kStateVectors; ++i) {
      sums[i] = hn::MulAdd(Whole().Load(state + row * kStateStrip + i * kLanes), factor, sums[i]);
    }
  }
}

void UpdateState(const StateUpdate& shared) {
  const StateUpdate update = shared;
  for (int64_t first = 0; first < kStateStrip; first += kStateVectors * kLanes) {
    float* state = update.state + first;
    Vector news[kStateVectors];
    WeighStateRows(
        state, update.rate != nullptr ? update.depth : 0,
        [&](int64_t row) HWY_ATTR { return update.key[row] * update.decay[row]; }, news);
    const Vector rate = Splat(update.rate != nullptr ? *update.rate : 1);
    QUERN_UNROLL for (int64_t i = 0; i < kStateVectors; ++i) {
      news[i] = hn::Mul(hn::Sub(Whole().Load(update.value + first + i * kLanes), news[i]), rate);
    }
    for (int64_t row = 0; row < update.depth; ++row) {
      const Vector key = Splat(update.key[row]), decay = Splat(update.decay[row]);
      QUERN_UNROLL for (int64_t i = 0; i < kStateVectors; ++i) {
        float* cell = state + row * kStateStrip + i * kLanes;
        Whole().Store(hn::MulAdd(key, news[i], hn::Mul(Whole().Load(cell), decay)), cell);
      }
    }
  }
}

void ReadState(const float* state, int64_t depth, StridedFloats query, float* output) {
  for (int64_t first = 0; first < kStateStrip; first += kStateVectors * kLanes) {
    Vector sums[kStateVectors];
    WeighStateRows(state + first, depth, [&](int64_t row) HWY_ATTR { return query[row]; }, sums);
    QUERN_UNROLL for (int64_t i = 0; i < kStateVectors; ++i) {
      Whole().Store(sums[i], output + first + i * kLanes);
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(EliminateBelow);
HWY_EXPORT(UpdateState);
HWY_EXPORT(ReadState);

void EliminateBelow(double* corner, int64_t stride, int64_t size) {
  HWY_DYNAMIC_DISPATCH(EliminateBelow)(corner, stride, size);
}
void UpdateState(const StateUpdate& update) { HWY_DYNAMIC_DISPATCH(UpdateState)(update); }
void ReadState(const float* state, int64_t depth, StridedFloats query, float* output) {
  HWY_DYNAMIC_DISPATCH(ReadState)(state, depth, query, output);
}

}  // namespace quern::cpu
#endif
