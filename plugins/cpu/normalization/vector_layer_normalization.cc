#include <algorithm>
#include <cmath>
#include <utility>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/layer_normalization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/normalization/vector_layer_normalization.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/normalization/moments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// A rough mean first, because E[x²] - E[x]² cancels unless the mean is small.
HWY_FLATTEN void NormalizeRows(const sdk::LayerNormalization& p, const Call& call,
                               const sdk::StridedLoop::Offsets& at, int64_t rows) {
  // Each stage takes several rows, whose long chains of dependent steps then overlap.
  constexpr int64_t kRows = 4;
  const int64_t count = p.count, in_step = p.rows.row().strides[0],
                out_step = p.rows.row().strides[1];
  const float *scale = call.tensor(p.scale_index), *bias = call.tensor(p.bias_index);
  for (int64_t first = 0; first < rows; first += kRows) {
    const int64_t height = std::min(kRows, rows - first);
    const float* input = call.tensor(0) + at[0] + first * in_step;
    float* output = call.tensor(p.output_index) + at[1] + first * out_step;
    float centres[kRows], rests[kRows], factors[kRows];
    for (int64_t r = 0; r < height; ++r)
      centres[r] = static_cast<float>(Moments(input + r * in_step, count, 0).first);
    for (int64_t r = 0; r < height; ++r) {
      const auto [rest, square] = Moments(input + r * in_step, count, centres[r]);
      rests[r] = static_cast<float>(rest);
      factors[r] =
          static_cast<float>(1 / std::sqrt(std::max(square - rest * rest, 0.0) + p.epsilon));
    }
    for (int64_t r = 0; r < height; ++r, input += in_step, output += out_step) {
      const Vector centre = Splat(centres[r]), rest = Splat(rests[r]), factor = Splat(factors[r]);
      ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
        Vector value = hn::Mul(hn::Sub(hn::Sub(access.Load(input + offset), centre), rest), factor);
        if (scale != nullptr) value = hn::Mul(value, access.Load(scale + offset));
        if (bias != nullptr) value = hn::Add(value, access.Load(bias + offset));
        access.Store(value, output + offset);
      });
    }
  }
}

// Of the squares of a row's elements, or of their magnitudes. Short float sums go into a double.
template <bool kSquares>
HWY_INLINE double SumOfPowers(const float* row, int64_t count) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    // Two take turns, which hides the latency.
    Vector sums[2] = {Splat(0), Splat(0)};
    ForEachVector(std::min(kRun, count - first), [&](auto access, int64_t offset) HWY_ATTR {
      const Vector x = access.Load(row + first + offset);
      sums[0] = std::exchange(sums[1],
                              kSquares ? hn::MulAdd(x, x, sums[0]) : hn::Add(hn::Abs(x), sums[0]));
    });
    total += hn::ReduceSum(Floats(), hn::Add(sums[0], sums[1]));
  }
  return total;
}

// For a row whose squares overflow or vanish as floats.
HWY_NOINLINE void DivideRowInDoubles(const sdk::LayerNormalization& p, const float* input,
                                     float* output) {
  double sum = 0;
  for (double x : std::span(input, p.count))
    sum += p.mode == sdk::LayerNormalization::Mode::kL1 ? std::abs(x) : x * x;
  const double divisor = p.Divisor(sum);
  for (int64_t i = 0; i < p.count; ++i) output[i] = static_cast<float>(input[i] / divisor);
}

// For the modes that do not centre.
HWY_FLATTEN void DivideRows(const sdk::LayerNormalization& p, const Call& call,
                            const sdk::StridedLoop::Offsets& at, int64_t rows) {
  constexpr int64_t kRows = 4;
  const int64_t count = p.count, in_step = p.rows.row().strides[0],
                out_step = p.rows.row().strides[1];
  const float *scale = call.tensor(p.scale_index), *bias = call.tensor(p.bias_index);
  for (int64_t first = 0; first < rows; first += kRows) {
    const int64_t height = std::min(kRows, rows - first);
    const float* input = call.tensor(0) + at[0] + first * in_step;
    float* output = call.tensor(p.output_index) + at[1] + first * out_step;
    // A factor of 0 marks a row for which floats will not do.
    float factors[kRows];
    for (int64_t r = 0; r < height; ++r) {
      const double sum = p.mode == sdk::LayerNormalization::Mode::kL1
                             ? SumOfPowers<false>(input + r * in_step, count)
                             : SumOfPowers<true>(input + r * in_step, count);
      // Rows of zeros are common as padding, and have lost nothing.
      const bool is_safe = (sum + p.epsilon > 0x1p-80 && sum + p.epsilon < 0x1p100) ||
                           (sum == 0 && SumOfPowers<false>(input + r * in_step, count) == 0);
      factors[r] = is_safe ? static_cast<float>(1 / p.Divisor(sum)) : 0;
    }
    for (int64_t r = 0; r < height; ++r, input += in_step, output += out_step) {
      const bool is_safe = factors[r] != 0;
      if (!is_safe) DivideRowInDoubles(p, input, output);
      const float* source = is_safe ? input : output;
      const Vector factor = Splat(is_safe ? factors[r] : 1);
      ForEachVector(count, [&](auto access, int64_t offset) HWY_ATTR {
        Vector value = hn::Mul(access.Load(source + offset), factor);
        if (scale != nullptr) value = hn::Mul(value, access.Load(scale + offset));
        if (bias != nullptr) value = hn::Add(value, access.Load(bias + offset));
        access.Store(value, output + offset);
      });
    }
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(NormalizeRows);
HWY_EXPORT(DivideRows);

namespace {

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(sdk::LayerNormalization normalization)
      : normalization_(std::move(normalization)) {}

  void Run(const Call& call) const override {
    const auto normalize = [&](const sdk::StridedLoop::Offsets& at, int64_t rows) {
      if (normalization_.mode == sdk::LayerNormalization::Mode::kStandard) {
        HWY_DYNAMIC_DISPATCH(NormalizeRows)(normalization_, call, at, rows);
      } else {
        HWY_DYNAMIC_DISPATCH(DivideRows)(normalization_, call, at, rows);
      }
    };
    normalization_.rows.ParallelRows(call, normalize, normalization_.RowsPerTask());
  }

 private:
  const sdk::LayerNormalization normalization_;
};

}  // namespace

void VectorLayerNormalization(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::LayerNormalization> normalization =
      sdk::LayerNormalization::Parse(problem);
  if (!normalization || !problem.IsAll(QUERN_FLOAT32)) return;
  const bool contiguous = std::ranges::all_of(problem.tensors, [](const sdk::Tensor& tensor) {
    return tensor.IsContiguousAlong(tensor.rank() - 1);
  });
  candidates.push_back({.name = "vector",
                        .unusable_reason = contiguous ? "" : "needs contiguous rows",
                        .overwritable_inputs = 1,
                        .create = sdk::Factory<Kernel>(*normalization)});
}

}  // namespace quern::cpu
#endif
