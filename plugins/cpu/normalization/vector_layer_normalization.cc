#include <algorithm>
#include <cmath>
#include <utility>

#include "plugins/cpu/normalization/layer_normalization.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/normalization/vector_layer_normalization.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// The means of x - centre and of its square. Short float sums go into doubles.
HWY_INLINE std::pair<double, double> Moments(const float* row, int64_t count, float centre) {
  constexpr int64_t kRun = 64 * kLanes;
  double total = 0, total_squares = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    // Two of each take turns, which hides the latency.
    Vector sums[2] = {Splat(0), Splat(0)}, squares[2] = {Splat(0), Splat(0)};
    ForEachVector(std::min(kRun, count - first), [&](auto access, int64_t offset) HWY_ATTR {
      const Vector centred =
          access.Padded(hn::Sub(access.Load(row + first + offset), Splat(centre)), 0);
      sums[0] = std::exchange(sums[1], hn::Add(sums[0], centred));
      squares[0] = std::exchange(squares[1], hn::MulAdd(centred, centred, squares[0]));
    });
    total += hn::ReduceSum(Floats(), hn::Add(sums[0], sums[1]));
    total_squares += hn::ReduceSum(Floats(), hn::Add(squares[0], squares[1]));
  }
  // A float's square may overflow where the result does not.
  if (HWY_UNLIKELY(std::isinf(total_squares))) {
    total = total_squares = 0;
    for (double value : std::span(row, count)) {
      total += value - centre;
      total_squares += (value - centre) * (value - centre);
    }
  }
  const double inverse = 1 / static_cast<double>(count);
  return {total * inverse, total_squares * inverse};
}

// A rough mean first, because E[x²] - E[x]² cancels unless the mean is small.
HWY_FLATTEN void NormalizeRows(const LayerNormalization& p, const Call& call,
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

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(NormalizeRows);

namespace {

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(LayerNormalization normalization) : normalization_(std::move(normalization)) {}

  void Run(const Call& call) const override {
    const auto normalize = [&](const sdk::StridedLoop::Offsets& at, int64_t rows) {
      HWY_DYNAMIC_DISPATCH(NormalizeRows)(normalization_, call, at, rows);
    };
    normalization_.rows.ParallelRows(call, normalize, normalization_.RowsPerTask());
  }

 private:
  const LayerNormalization normalization_;
};

}  // namespace

void VectorLayerNormalization(const Problem& problem, Candidates& candidates) {
  const std::optional<LayerNormalization> normalization = LayerNormalization::Parse(problem);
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
