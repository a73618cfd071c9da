#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/strided_loop.h"

namespace quern::cpu {
namespace {

class Kernel : public sdk::Kernel {
 public:
  Kernel(StridedLoop loop, double epsilon) : loop_(std::move(loop)), epsilon_(epsilon) {}

  void Run(const Call& call) const override {
    loop_.ParallelElements(call, [&](const StridedLoop::Offsets& at) {
      const auto input = [&](int64_t i) -> double { return call.tensor(i)[at[i + 1]]; };
      const double normalized = (input(0) - input(3)) / std::sqrt(input(4) + epsilon_);
      call.tensor(5)[at[0]] = static_cast<float>(normalized * input(1) + input(2));
    });
  }

 private:
  const StridedLoop loop_;
  const double epsilon_;
};

}  // namespace

void NaiveBatchNormalization(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("BatchNormalization", {"epsilon"});
  if (operation == nullptr || !problem.IsAll(QUERN_FLOAT32)) return;
  const sdk::Tensor& output = problem.output();
  std::vector<Dims> strides = {output.strides, problem.tensors[0].strides};
  for (size_t statistic = 1; statistic < problem.input_count; ++statistic) {
    strides.emplace_back(output.rank(), 0)[1] = problem.tensors[statistic].strides[0];
  }
  candidates.push_back(
      Naive<Kernel>(StridedLoop(output.shape, strides), operation->Floats("epsilon")[0]));
}

}  // namespace quern::cpu
