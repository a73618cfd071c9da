#include <cstring>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/elemwise/formulas.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

// In row-major order, so that the last update of an element stays. Operands 0 and 1 are the
// update, and its place but for the axis.
sdk::StridedLoop OverUpdates(const Problem& problem, int64_t axis) {
  Dims strides[] = {problem.tensors[2].strides, problem.output().strides};
  strides[1][axis] = 0;
  return {problem.tensors[2].shape, strides};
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
      const int64_t index = CheckedIndex(call.tensor<int64_t>(1)[at[0]], output_.shape[axis_]);
      char* target = output + (at[1] + index * output_.strides[axis_]) * bytes;
      if (combination_.exists()) return combination_(target, updates + at[0] * bytes, target);
      std::memcpy(target, updates + at[0] * bytes, bytes);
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
  if (problem.Single("Scatter", {"axis", "mode"}) != nullptr)
    AddDenseNaive<ScatterKernel>(problem, candidates);
}

}  // namespace quern::cpu
