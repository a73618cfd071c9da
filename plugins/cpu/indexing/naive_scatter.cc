#include <cstring>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/elemwise/formulas.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

// In row-major order, so that the last update of an element stays. Operands 1 to 3 are the index,
// the update, and its place but for the axis.
sdk::StridedLoop OverUpdates(const Problem& problem, int64_t axis) {
  const sdk::Tensor& updates = problem.tensors[2];
  Dims strides[] = {Dims(updates.rank(), 1), problem.tensors[1].strides, updates.strides,
                    problem.output().strides};
  for (int64_t i = updates.rank() - 1; i > 0; --i)
    strides[0][i - 1] = strides[0][i] * updates.shape[i];
  strides[3][axis] = 0;
  return {updates.shape, strides};
}

class ScatterKernel : public sdk::Kernel {
 public:
  explicit ScatterKernel(const Problem& problem)
      : output_(problem.output()),
        axis_(problem.operations[0].Int("axis")),
        updates_(OverUpdates(problem, axis_)),
        codec_(output_),
        combination_(problem.operations[0].Text("mode"), codec_) {}

  void Run(const Call& call) const override {
    char *output = call.tensor<char>(3), *updates = call.tensor<char>(2);
    const int64_t bytes = sdk::ElementBytes(output_.data_type);
    std::memcpy(output, call.tensor(0), output_.elements() * bytes);
    updates_.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
      const int64_t index = CheckedIndex(call.tensor<int64_t>(1)[at[1]], output_.shape[axis_]);
      char* target = output + (at[3] + index * output_.strides[axis_]) * bytes;
      if (combination_.exists()) return combination_(target, updates + at[2] * bytes, target);
      std::memcpy(target, updates + at[2] * bytes, bytes);
    });
  }

 private:
  const sdk::Tensor output_;
  const int64_t axis_;
  const sdk::StridedLoop updates_;
  const Codec codec_;
  const Combination combination_;
};

}  // namespace

void NaiveScatter(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Scatter", {"axis", "mode"}) == nullptr) return;
  candidates.push_back(Naive<ScatterKernel>(problem));
  if (!IsDense(problem.tensors[0]) || !IsDense(problem.output()))
    candidates.back().unusable_reason = "needs dense data";
}

}  // namespace quern::cpu
