#include "plugins/cpu/normalization/softmax_row.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/normalization/softmax_row.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// These two give the largest in every lane.
HWY_INLINE Vector Largest(const float* values, int64_t count) {
  Vector most = Splat(-INFINITY);
  int64_t done = 0;
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    const auto pair = [&](int64_t i) HWY_ATTR {
      return hn::Max(Whole().Load(values + i), Whole().Load(values + i + kLanes));
    };
    most = hn::Max(most, hn::Max(pair(done), pair(done + 2 * kLanes)));
  }
  ForEachVector(count - done, [&](auto access, int64_t i) HWY_ATTR {
    most = hn::Max(most, access.Padded(access.Load(values + done + i), -INFINITY));
  });
  return hn::MaxOfLanes(Floats(), most);
}

HWY_INLINE Vector WriteScores(const SoftmaxRow& row) {
  const auto [input, output, count, scale, mask, mask_repeats] = row;
  Vector most = Splat(-INFINITY);
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    Vector score = hn::Mul(access.Load(input + offset), Splat(scale));
    if (mask != nullptr)
      score = hn::Add(score, mask_repeats ? Splat(*mask) : access.Load(mask + offset));
    access.Store(score, output + offset);
    most = hn::Max(most, access.Padded(score, -INFINITY));
  });
  return hn::MaxOfLanes(Floats(), most);
}

// Short float sums go into a double, so that a long row loses nothing.
template <typename Power>
HWY_INLINE double WriteAndSum(float* output, int64_t count, Power power) {
  constexpr int64_t kRun = 32 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    Vector sum = Splat(0);
    MapVectors(
        std::min(kRun, count - first),
        [&](auto access, int64_t offset) HWY_ATTR { return power(access, first + offset); },
        [&](Vector value, auto access, int64_t offset) HWY_ATTR {
          access.Store(value, output + first + offset);
          sum = hn::Add(sum, access.Padded(value, 0));
        });
    total += hn::ReduceSum(Floats(), sum);
  }
  return total;
}

}  // namespace

HWY_FLATTEN void ScaleRow(float* row, int64_t count, float factor) {
  ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
    access.Store(hn::Mul(access.Load(row + offset), Splat(factor)), row + offset);
  });
}

HWY_FLATTEN void SoftmaxAlong(const SoftmaxRow& row) {
  float* output = row.output;
  const int64_t count = row.count;
  const Vector most = WriteScores(row);
  const double total = WriteAndSum(output, count, [&](auto access, int64_t i) HWY_ATTR {
    return ScaledExpOfNegative(hn::Sub(access.Load(output + i), most));
  });
  ScaleRow(output, count, static_cast<float>(1 / total));
}

HWY_FLATTEN float ExponentiateAlong(const SoftmaxRow& row) {
  const auto [input, output, count, scale, mask, mask_repeats] = row;
  // A positive scale keeps the order of the inputs, so it can wait for the second pass.
  const bool is_plain = mask == nullptr && scale > 1e-30F;
  const Vector most = is_plain ? Largest(input, count) : WriteScores(row);
  const float* scores = is_plain ? input : output;
  const Vector factor = Splat((is_plain ? scale : 1) * std::numbers::log2e_v<float>);
  const auto halvings = static_cast<float>(std::bit_width(static_cast<uint64_t>(count)));
  const Vector rounder = Splat(kExponentRounder - halvings);
  return static_cast<float>(WriteAndSum(output, count, [&](auto access, int64_t i) HWY_ATTR {
    const Vector exponent =
        AtLeast(hn::Mul(hn::Sub(access.Load(scores + i), most), factor), halvings - 127);
    const Vector rounded = hn::Add(exponent, rounder);
    return PowerOfTwo(rounded, hn::Sub(exponent, hn::Sub(rounded, rounder)));
  }));
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SoftmaxAlong);
void SoftmaxAlong(const SoftmaxRow& row) { HWY_DYNAMIC_DISPATCH(SoftmaxAlong)(row); }

HWY_EXPORT(ExponentiateAlong);
float ExponentiateAlong(const SoftmaxRow& row) {
  return HWY_DYNAMIC_DISPATCH(ExponentiateAlong)(row);
}

HWY_EXPORT(ScaleRow);
void ScaleRow(float* row, int64_t count, float factor) {
  HWY_DYNAMIC_DISPATCH(ScaleRow)(row, count, factor);
}

}  // namespace quern::cpu
#endif
