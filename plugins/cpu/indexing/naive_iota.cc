#include "plugins/cpu/algorithms.h"

namespace quern::cpu {
namespace {

class IotaKernel : public sdk::Kernel {
 public:
  explicit IotaKernel(const sdk::Tensor& output)
      : count_(output.shape[0]), stride_(output.strides[0]) {}

  void Run(const Call& call) const override {
    for (int64_t i = 0; i < count_; ++i) call.tensor<int64_t>(0)[i * stride_] = i;
  }

 private:
  const int64_t count_, stride_;
};

}  // namespace

void NaiveIota(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Iota", {}) != nullptr)
    candidates.push_back(Naive<IotaKernel>(problem.output()));
}

}  // namespace quern::cpu
