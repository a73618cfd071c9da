// For the few queries of a decoding step, which would not repay the packing of keys and values. It
// reads them as they lie in a cache, a position to a row.
#include <algorithm>
#include <utility>

#include "plugins/cpu/attention/attention.h"
#include "plugins/sdk/subnormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/attention/streamed.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {

// This many independent sums hide the latency of a multiply-add.
constexpr int64_t kSums = 4;

HWY_INLINE void ScoreKeys(const Attention& p, const float* query, const float* keys,
                          float* scores) {
  const int64_t positions = p.positions, depth = p.depth, stride = p.keys.column_stride;
  for (int64_t first = 0; first < positions; first += kSums) {
    // The last key stands in for those beyond the end.
    const auto position = [&](int64_t i) { return std::min(first + i, positions - 1); };
    Vector sums[kSums] = {Splat(0), Splat(0), Splat(0), Splat(0)};
    ForEachVector(depth, [&](auto access, int64_t offset) HWY_ATTR {
      const Vector part = access.Load(query + offset);
      QUERN_UNROLL for (int64_t i = 0; i < kSums; ++i) sums[i] =
          hn::MulAdd(part, access.Load(keys + position(i) * stride + offset), sums[i]);
    });
    QUERN_UNROLL for (int64_t i = 0; i < kSums; ++i) scores[position(i)] =
        hn::ReduceSum(Floats(), sums[i]);
  }
}

// The weighted sum of the values, in kVectors neighbouring vectors of columns.
template <int64_t kVectors, typename Access>
HWY_INLINE void MixColumns(const Attention& p, Access access, const float* weights,
                           const float* values, float* output) {
  // Short sums go into the totals, so that a long cache loses little to rounding.
  constexpr int64_t kRun = 128;
  const int64_t positions = p.positions, stride = p.values.row_stride;
  Vector totals[kVectors];
  QUERN_UNROLL for (int64_t v = 0; v < kVectors; ++v) totals[v] = Splat(0);
  for (int64_t first = 0; first < positions; first += kRun) {
    Vector sums[kVectors];
    QUERN_UNROLL for (int64_t v = 0; v < kVectors; ++v) sums[v] = Splat(0);
    for (int64_t i = first, end = std::min(first + kRun, positions); i < end; ++i) {
      QUERN_UNROLL for (int64_t v = 0; v < kVectors; ++v) sums[v] =
          hn::MulAdd(Splat(weights[i]), access.Load(values + i * stride + v * kLanes), sums[v]);
    }
    QUERN_UNROLL for (int64_t v = 0; v < kVectors; ++v) totals[v] = hn::Add(totals[v], sums[v]);
  }
  QUERN_UNROLL for (int64_t v = 0; v < kVectors; ++v) access.Store(totals[v], output + v * kLanes);
}

HWY_FLATTEN void AttendWithOneQuery(const Attention& p, const Call& call, int64_t matrix,
                                    int64_t row, float* weights) {
  ScoreKeys(p, call.tensor(Attention::kQueries) + p.queries.Offset(matrix, row, 0),
            call.tensor(Attention::kKeys) + p.keys.BatchOffset(matrix), weights);
  const float* mask =
      p.mask_index >= 0 ? call.tensor(p.mask_index) + p.mask.Offset(matrix, row, 0) : nullptr;
  float* output = call.tensor(p.output_index) + p.output.Offset(matrix, row, 0);
  const float factor = p.Weigh(weights, mask);
  const float* values = call.tensor(Attention::kValues) + p.values.BatchOffset(matrix);
  int64_t column = 0;
  for (; column + kSums * kLanes <= p.width; column += kSums * kLanes)
    MixColumns<kSums>(p, Whole(), weights, values + column, output + column);
  ForEachVector(p.width - column, [&](auto access, int64_t offset) HWY_ATTR {
    MixColumns<1>(p, access, weights, values + column + offset, output + column + offset);
  });
  p.Finish(output, factor);
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(AttendWithOneQuery);

namespace {

// Each worker's weights start on a cache line of their own.
int64_t WeightBytes(const Attention& attention) {
  return RoundUp(attention.positions * int64_t{sizeof(float)}, QUERN_ALIGNMENT);
}

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(Attention attention) : attention_(std::move(attention)) {}

  void Run(const Call& call) const override {
    const int64_t rows = attention_.rows;
    ParallelForProducts(call, attention_.batch * rows, [&](int64_t task, int64_t worker) {
      auto* weights = reinterpret_cast<float*>(call.workspace() + worker * WeightBytes(attention_));
      HWY_DYNAMIC_DISPATCH(AttendWithOneQuery)(attention_, call, task / rows, task % rows, weights);
    });
  }

 private:
  const Attention attention_;
};

}  // namespace

void StreamedAttention(const Problem& problem, Candidates& candidates) {
  constexpr int64_t kMaxRows = 4;
  const std::optional<Attention> p = Attention::Parse(problem);
  if (!p || !problem.IsAll(QUERN_FLOAT32) || p->positions == 0 || p->rows > kMaxRows) return;
  const bool contiguous = p->HasContiguousRows() && p->values.HasContiguousRows() &&
                          p->keys.tensor.IsContiguousAlong(p->keys.tensor.rank() - 2);
  candidates.push_back({.name = "streamed",
                        .unusable_reason = contiguous ? "" : "needs each position to be contiguous",
                        .workspace_bytes = problem.workers * WeightBytes(*p),
                        .create = sdk::Factory<Kernel>(*p)});
}

}  // namespace quern::cpu
#endif
