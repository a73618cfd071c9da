// Works a row at a time along a contiguous axis that is not resized, such as the channels of a
// channels-last image: a copy for NEAREST in any type, and otherwise a weighted sum of float32
// or of bytes.

#include "plugins/cpu/common/bytes.h"
#include "plugins/cpu/common/sum_rows.h"
#include "plugins/cpu/resize/blend.h"
#include "plugins/cpu/resize/resize_kernel.h"

namespace quern::cpu {
namespace {

constexpr size_t kMaxTaps = 64;

void BlendFloats(const float* input, std::span<const sdk::Resampling::Tap> taps, float* output,
                 int64_t count) {
  std::array<const float*, kMaxTaps> rows;
  std::array<float, kMaxTaps> weights;
  for (size_t i = 0; i < taps.size(); ++i) {
    rows[i] = input + taps[i].offset;
    weights[i] = static_cast<float>(taps[i].weight);
  }
  SumRows({.rows = {rows.data(), taps.size()},
           .weights = weights.data(),
           .count = count,
           .output = output});
}

class VectorResizeKernel : public ResizeKernel {
 public:
  VectorResizeKernel(const Problem& problem, const sdk::Resampling& resampling, int64_t row_axis)
      : ResizeKernel(problem, resampling), row_axis_(row_axis) {}

  void Run(const Call& call) const override {
    const int64_t length = output_.shape[row_axis_], bytes = sdk::ElementBytes(output_.data_type);
    const bool nearest = resampling_.nearest();
    ForEachOutput(call, row_axis_, [&](std::span<const int64_t> index, int64_t target) {
      std::array<sdk::Resampling::Tap, kMaxTaps> taps;
      size_t count = 0;
      resampling_.ForEachTap(call.packed(), index, [&](int64_t offset, double weight) {
        taps[count++] = {offset, weight};
      });
      char* row = call.tensor<char>(1) + target * bytes;
      if (nearest) {
        CopyBytes(row, call.tensor<char>(0) + taps[0].offset * bytes, length * bytes);
      } else if (bytes == 1) {
        BlendBytes(output_, call.tensor(0), {taps.data(), count}, row, length);
      } else {
        BlendFloats(call.tensor(0), {taps.data(), count}, reinterpret_cast<float*>(row), length);
      }
    });
  }

 private:
  const int64_t row_axis_;
};

}  // namespace

void VectorResize(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Resampling> resampling = sdk::Resampling::Parse(problem);
  const bool blends =
      problem.IsAll(QUERN_FLOAT32) || problem.IsAll(QUERN_INT8) || problem.IsAll(QUERN_UINT8);
  if (!resampling || resampling->crops() || (!resampling->nearest() && !blends)) return;
  const Dims& strides = problem.output().strides;
  const int64_t axis = std::ranges::find(strides, 1) - strides.begin();
  Candidate candidate{.name = "vector",
                      .create = sdk::Factory<VectorResizeKernel>(problem, *resampling, axis)};
  if (axis == std::ssize(strides) || resampling->Changes(axis) ||
      problem.tensors[0].strides[axis] != 1) {
    candidate.unusable_reason = "needs a contiguous axis that is not resized";
  } else if (resampling->TapCount() > kMaxTaps) {
    candidate.unusable_reason = "needs at most 64 taps";
  }
  resampling->Declare(candidates.emplace_back(std::move(candidate)));
}

}  // namespace quern::cpu
