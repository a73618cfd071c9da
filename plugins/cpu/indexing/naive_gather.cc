#include <cstring>
#include <format>

#include "plugins/cpu/algorithms.h"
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

class Kernel : public sdk::Kernel {
 public:
  Kernel(const Problem& problem, int64_t axis)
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
    indices_.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
      const int64_t index = index_at(at[0]);
      if (index >= -extent_ && index < extent_) return;
      throw sdk::Error(QUERN_INVALID_ARGUMENT,
                       std::format("index {} is out of range for an axis of {}", index, extent_));
    });
    elements_.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      const int64_t index = index_at(at[2]);
      const int64_t source = at[1] + (index < 0 ? index + extent_ : index) * stride_;
      std::memcpy(call.tensor<char>(2) + at[0] * bytes_, call.tensor<char>(0) + source * bytes_,
                  bytes_);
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
    candidates.push_back(Naive<Kernel>(problem, operation->Int("axis")));
  }
}

}  // namespace quern::cpu
