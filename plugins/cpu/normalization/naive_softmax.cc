#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class SoftmaxKernel : public sdk::Kernel {
 public:
  SoftmaxKernel(const sdk::Tensor& input, const sdk::Tensor& output, int64_t axis,
                bool is_logarithm)
      : codec_(output),
        is_logarithm_(is_logarithm),
        count_(input.shape[axis]),
        input_stride_(input.strides[axis]),
        output_stride_(output.strides[axis]),
        rows_(sdk::StridedLoop::AroundAxis(input, output, axis)) {}

  void Run(const Call& call) const override {
    const auto normalize = [&](const sdk::StridedLoop::Offsets& at) {
      const auto input = [&](int64_t i) -> double {
        return codec_.Real(call.tensor(0), at[0] + i * input_stride_);
      };
      double most = -INFINITY, sum = 0;
      for (int64_t i = 0; i < count_; ++i) most = std::fmax(most, input(i));
      for (int64_t i = 0; i < count_; ++i) sum += std::exp(input(i) - most);
      for (int64_t i = 0; i < count_; ++i) {
        codec_.StoreReal(
            call.tensor(1), at[1] + i * output_stride_,
            is_logarithm_ ? input(i) - most - std::log(sum) : std::exp(input(i) - most) / sum);
      }
    };
    rows_.ParallelElements(call, normalize, CeilDiv(1 << 12, count_));
  }

 private:
  const Codec codec_;
  const bool is_logarithm_;
  const int64_t count_, input_stride_, output_stride_;
  const sdk::StridedLoop rows_;
};

}  // namespace

void NaiveSoftmax(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* logarithm = problem.Single("LogSoftmax", {"axis"});
  const sdk::Operation* operation =
      logarithm != nullptr ? logarithm : problem.Single("Softmax", {"axis"});
  if (operation == nullptr) return;
  candidates.push_back(Naive<SoftmaxKernel>(problem.tensors[0], problem.output(),
                                            operation->Int("axis"), logarithm != nullptr));
}

}  // namespace quern::cpu
