#include "plugins/cpu/sequences/cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/sequences/cells.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

using Activation = CellSettings::Activation;

// Calls body(sample, sums, access, offset) for each vector of each sample's units. Each pass is
// short, so that the processor overlaps the work on many vectors.
template <typename Body>
HWY_INLINE void ForEachUnit(const CellUpdate& update, Body body) {
  float* sums = update.sums;
  for (const CellSample sample : update.samples) {
    ForEachVector(update.units, [&](auto access, int64_t offset) HWY_ATTR {
      body(sample, sums + offset, access, update.first_unit + offset);
    });
    sums += CellUpdate::kMostGates * update.sum_stride;
  }
}

// In place, on one gate's sums, which have room for whole vectors.
HWY_NOINLINE void Activate(const CellUpdate& update, int64_t gate, Activation activation,
                           float clip) {
  const auto apply = [&](auto function) HWY_ATTR {
    const int64_t units = update.units, stride = CellUpdate::kMostGates * update.sum_stride;
    float* sums = update.sums + gate * update.sum_stride;
    for (size_t count = update.samples.size(); count > 0; --count, sums += stride) {
      for (int64_t i = 0; i < units; i += kLanes)
        Whole().Store(function(Clamped(Whole().Load(sums + i), {-clip, clip})), sums + i);
    }
  };
  if (activation == Activation::kSigmoid)
    return apply([](Vector x) HWY_ATTR { return Sigmoid(x); });
  if (activation == Activation::kTanh) return apply([](Vector x) HWY_ATTR { return Tanh(x); });
  apply([](Vector x) HWY_ATTR { return AtLeast(x, 0); });
}

void UpdateLstm(const CellUpdate& update) {
  const CellSettings settings = update.settings;
  const int64_t stride = update.sum_stride, size = update.size;
  // The gates are the input's, the output's and the forgetting one, and then comes the candidate.
  const auto activate_gate = [&](int64_t gate) HWY_ATTR {
    if (const float* peepholes = update.peepholes) {
      ForEachUnit(update, [&](CellSample sample, float* sums, auto access, int64_t i) HWY_ATTR {
        float* sum = sums + gate * stride;
        Whole().Store(hn::MulAdd(access.Load(peepholes + gate * size + i),
                                 access.Load(sample.memory + i), Whole().Load(sum)),
                      sum);
      });
    }
    Activate(update, gate, settings.gate, settings.clip);
  };
  activate_gate(0);
  activate_gate(2);
  Activate(update, 3, settings.candidate, settings.clip);
  ForEachUnit(update, [&](CellSample sample, float* sums, auto access, int64_t i) HWY_ATTR {
    const Vector cell = hn::MulAdd(Whole().Load(sums + 2 * stride), access.Load(sample.memory + i),
                                   hn::Mul(Whole().Load(sums), Whole().Load(sums + 3 * stride)));
    access.Store(cell, sample.memory + i);
    Whole().Store(cell, sums);
  });
  activate_gate(1);
  Activate(update, 0, settings.output, INFINITY);
  ForEachUnit(update, [&](CellSample sample, float* sums, auto access, int64_t i) HWY_ATTR {
    access.Store(hn::Mul(Whole().Load(sums + stride), Whole().Load(sums)), sample.next + i);
  });
}

// The gates are the update's and the reset's, and then comes the candidate.
void UpdateGru(const CellUpdate& update) {
  const CellSettings settings = update.settings;
  const int64_t stride = update.sum_stride, size = update.size;
  const bool is_linear = update.phase == CellPhase::kLinearGru;
  if (update.phase != CellPhase::kGruCandidate) {
    for (int64_t gate : {0, 1}) Activate(update, gate, settings.gate, settings.clip);
    ForEachUnit(update, [&](CellSample sample, float* sums, auto access, int64_t i) HWY_ATTR {
      const Vector reset = Whole().Load(sums + stride);
      access.Store(Whole().Load(sums), sample.memory + i);
      if (is_linear) {
        Whole().Store(hn::MulAdd(reset, Whole().Load(sums + 2 * stride),
                                 access.Load(sample.given + 2 * size + i)),
                      sums + 2 * stride);
      } else {
        access.Store(hn::Mul(reset, access.Load(sample.previous + i)), sample.reset + i);
      }
    });
    if (!is_linear) return;
  }
  Activate(update, 2, settings.candidate, settings.clip);
  ForEachUnit(update, [&](CellSample sample, float* sums, auto access, int64_t i) HWY_ATTR {
    const Vector kept = access.Load(sample.memory + i);
    access.Store(hn::MulAdd(hn::Sub(Splat(1), kept), Whole().Load(sums + 2 * stride),
                            hn::Mul(kept, access.Load(sample.previous + i))),
                 sample.next + i);
  });
}

}  // namespace

void UpdateCells(const CellUpdate& update) {
  if (update.phase == CellPhase::kLstm) return UpdateLstm(update);
  if (update.phase != CellPhase::kRnn) return UpdateGru(update);
  Activate(update, 0, update.settings.candidate, update.settings.clip);
  ForEachUnit(update, [](CellSample sample, float* sums, auto access, int64_t i)
                          HWY_ATTR { access.Store(Whole().Load(sums), sample.next + i); });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(UpdateCells);
void UpdateCells(const CellUpdate& update) { HWY_DYNAMIC_DISPATCH(UpdateCells)(update); }

}  // namespace quern::cpu
#endif
