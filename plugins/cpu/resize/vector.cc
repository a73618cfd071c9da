// Works a row at a time along a contiguous axis that is not resized, such as the channels of a
// channels-last image: a copy for NEAREST in any type, and otherwise a weighted sum of floats.
#include <cstring>

#include "plugins/cpu/common/sum_rows.h"
#include "plugins/cpu/resize/resize_kernel.h"

namespace quern::cpu {
namespace {

constexpr size_t kMaxTaps = 64;

class Kernel : public ResizeKernel {
 public:
  Kernel(const Problem& problem, const Resampling& resampling, int64_t row_axis)
      : ResizeKernel(problem, resampling), row_axis_(row_axis) {}

  void Run(const Call& call) const override {
    const int64_t length = output_.shape[row_axis_], bytes = sdk::ElementBytes(output_.data_type);
    const bool nearest = resampling_.nearest();
    ForEachOutput(call, row_axis_, [&](std::span<const int64_t> index, int64_t target) {
      std::array<const float*, kMaxTaps> rows;
      std::array<float, kMaxTaps> weights;
      size_t count = 0;
      resampling_.ForEachTap(call.packed(), index, [&](int64_t offset, double weight) {
        if (nearest) {
          std::memcpy(call.tensor<char>(1) + target * bytes, call.tensor<char>(0) + offset * bytes,
                      length * bytes);
        } else {
          rows[count] = call.tensor(0) + offset;
          weights[count++] = static_cast<float>(weight);
        }
      });
      if (!nearest) {
        SumRows({.rows = {rows.data(), count},
                 .weights = weights.data(),
                 .count = length,
                 .output = call.tensor(1) + target});
      }
    });
  }

 private:
  const int64_t row_axis_;
};

}  // namespace

void VectorResize(const Problem& problem, Candidates& candidates) {
  const std::optional<Resampling> resampling = Resampling::Parse(problem);
  if (!resampling || (!resampling->nearest() && !problem.IsAll(QUERN_FLOAT32))) return;
  const Dims& strides = problem.output().strides;
  const int64_t axis = std::ranges::find(strides, 1) - strides.begin();
  Candidate candidate{.name = "vector", .create = sdk::Factory<Kernel>(problem, *resampling, axis)};
  if (axis == std::ssize(strides) || resampling->Changes(axis) ||
      problem.tensors[0].strides[axis] != 1) {
    candidate.unusable_reason = "needs a contiguous axis that is not resized";
  } else if (resampling->TapCount() > kMaxTaps) {
    candidate.unusable_reason = "needs at most 64 taps";
  }
  resampling->Declare(candidates.emplace_back(std::move(candidate)));
}

}  // namespace quern::cpu
