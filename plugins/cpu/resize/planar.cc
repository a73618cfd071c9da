// For float32 whose last axis is contiguous and resized, as in a photograph that a request gives.
// It blends whole rows of the input into one, and then resizes that row.
#include "plugins/cpu/common/sum_rows.h"
#include "plugins/cpu/resize/resize_kernel.h"

namespace quern::cpu {
namespace {

class PlanarResizeKernel : public ResizeKernel {
 public:
  static constexpr size_t kMostRows = 64;

  using ResizeKernel::ResizeKernel;

  static int64_t FloatsPerWorker(const sdk::Resampling& resampling) {
    return RoundUp(resampling.axes().back().input, 16);
  }

  void Run(const Call& call) const override {
    const sdk::Resampling::Axis& last = resampling_.axes().back();
    const int64_t rows = output_.elements() / last.output, grain = CeilDiv(1 << 12, last.output);
    call.ParallelFor(CeilDiv(rows, grain), [&](int64_t task, int64_t worker) {
      float* blend =
          reinterpret_cast<float*>(call.workspace()) + worker * FloatsPerWorker(resampling_);
      for (int64_t row = task * grain; row < std::min(rows, (task + 1) * grain); ++row)
        ResizeRow(call, row, blend);
    });
  }

 private:
  using Tap = sdk::Resampling::Tap;

  // The rows of the input behind one of the output.
  struct Sources {
    std::array<const float*, kMostRows> rows;
    std::array<float, kMostRows> weights;
    size_t count = 0;
  };

  void AddSources(const Tap* tables, std::span<const int64_t> index, size_t axis, const float* row,
                  double weight, Sources& sources) const {
    if (axis == index.size()) {
      sources.rows[sources.count] = row;
      sources.weights[sources.count++] = static_cast<float>(weight);
      return;
    }
    const sdk::Resampling::Axis& own = resampling_.axes()[axis];
    if (!own.changes)
      return AddSources(tables, index, axis + 1, row + index[axis] * own.stride, weight, sources);
    for (const Tap& tap : std::span(tables + own.first_tap + index[axis] * own.taps, own.taps)) {
      // An infinity that has no weight must not become NaN.
      if (tap.weight != 0)
        AddSources(tables, index, axis + 1, row + tap.offset, weight * tap.weight, sources);
    }
  }

  void ResizeRow(const Call& call, int64_t row, float* blend) const {
    const sdk::Resampling::Axis last = resampling_.axes().back();
    const auto* tables = static_cast<const Tap*>(call.packed());
    std::array<int64_t, QUERN_MAX_RANK> index{};
    float* output = call.tensor(1);
    for (int64_t axis = output_.rank() - 2; axis >= 0; row /= output_.shape[axis--]) {
      index[axis] = row % output_.shape[axis];
      output += index[axis] * output_.strides[axis];
    }
    Sources sources;
    AddSources(tables, std::span(index).first(output_.rank() - 1), 0, call.tensor(0), 1, sources);
    const Tap* taps = tables + last.first_tap;
    const int64_t step = output_.strides.back();
    SumRows({.rows = {sources.rows.data(), sources.count},
             .weights = sources.weights.data(),
             .count = last.input,
             .output = blend});
    const auto resize = [&](auto count) {
      for (int64_t x = 0; x < last.output; ++x, taps += count) {
        double sum = 0;
        for (int64_t i = 0; i < count; ++i) {
          if (taps[i].weight != 0) sum += taps[i].weight * blend[taps[i].offset];
        }
        output[x * step] = static_cast<float>(sum);
      }
    };
    last.taps == 2 ? resize(std::integral_constant<int64_t, 2>()) : resize(last.taps);
  }
};

}  // namespace

void PlanarResize(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Resampling> resampling = sdk::Resampling::Parse(problem);
  if (!resampling || resampling->crops() || resampling->nearest() ||
      !problem.IsAll(QUERN_FLOAT32) || resampling->axes().empty()) {
    return;
  }
  const sdk::Resampling::Axis& last = resampling->axes().back();
  Candidate candidate{.name = "planar",
                      .workspace_bytes = problem.workers * int64_t{sizeof(float)} *
                                         PlanarResizeKernel::FloatsPerWorker(*resampling),
                      .create = sdk::Factory<PlanarResizeKernel>(problem, *resampling)};
  // The output may have the few channels of a photograph last.
  if (!last.changes || last.stride != 1 || problem.output().strides.back() > 4) {
    candidate.unusable_reason = "needs a last axis that is contiguous and resized";
  } else if (resampling->TapCount() / static_cast<double>(last.taps) >
             PlanarResizeKernel::kMostRows) {
    candidate.unusable_reason = "needs at most 64 rows for each";
  }
  resampling->Declare(candidates.emplace_back(std::move(candidate)));
}

}  // namespace quern::cpu
