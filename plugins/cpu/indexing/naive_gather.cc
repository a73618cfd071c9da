#include <cstring>

#include "plugins/cpu/common/dense.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

// Over the output, the data without its gathered axis, and the indices.
sdk::StridedLoop OverOutput(const Problem& problem, int64_t axis) {
  const sdk::Tensor &data = problem.tensors[0], &indices = problem.tensors[1];
  Dims strides[] = {problem.output().strides, data.strides, Dims(problem.output().rank(), 0)};
  strides[1].insert(strides[1].erase(strides[1].begin() + axis), indices.rank(), 0);
  std::ranges::copy(indices.strides, strides[2].begin() + axis);
  return {problem.output().shape, strides};
}

class GatherKernel : public sdk::Kernel {
 public:
  GatherKernel(const Problem& problem, int64_t axis)
      : elements_(OverOutput(problem, axis)),
        indices_(problem.tensors[1].shape, {&problem.tensors[1].strides, 1}),
        wide_indices_(problem.tensors[1].data_type == QUERN_INT64),
        extent_(problem.tensors[0].shape[axis]),
        stride_(problem.tensors[0].strides[axis]),
        bytes_(sdk::ElementBytes(problem.output().data_type)) {}

  void Run(const Call& call) const override {
    const auto index_at = [&](int64_t offset) {
      return wide_indices_ ? call.tensor<int64_t>(1)[offset] : call.tensor<int32_t>(1)[offset];
    };
    indices_.ForEachElement(
        [&](const sdk::StridedLoop::Offsets& at) { CheckedIndex(index_at(at[0]), extent_); });
    const sdk::StridedLoop::Offsets step = elements_.row().strides;
    // As in an embedding, a whole row may come from one place.
    const bool whole_rows = step[0] == 1 && step[1] == 1 && step[2] == 0;
    elements_.ParallelRows(call, [&](const sdk::StridedLoop::Offsets& at, int64_t count) {
      for (int64_t i = 0; i < (whole_rows ? 1 : count); ++i) {
        const int64_t source =
            at[1] + i * step[1] + CheckedIndex(index_at(at[2] + i * step[2]), extent_) * stride_;
        std::memcpy(call.tensor<char>(2) + (at[0] + i * step[0]) * bytes_,
                    call.tensor<char>(0) + source * bytes_, (whole_rows ? count : 1) * bytes_);
      }
    });
  }

 private:
  const sdk::StridedLoop elements_, indices_;
  const bool wide_indices_;
  const int64_t extent_, stride_, bytes_;
};

}  // namespace

void NaiveGather(const Problem& problem, Candidates& candidates) {
  if (const sdk::Operation* operation = problem.Single("Gather", {"axis"})) {
    candidates.push_back(Naive<GatherKernel>(problem, operation->Int("axis")));
  }
}

}  // namespace quern::cpu
