#include <numeric>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {
namespace {

class BlockedIotaKernel : public sdk::Kernel {
 public:
  explicit BlockedIotaKernel(int64_t count) : count_(count) {}

  void Run(const Call& call) const override {
    constexpr int64_t kGrain = 1 << 14;
    call.ParallelFor(CeilDiv(count_, kGrain), [&](int64_t task, int64_t) {
      int64_t* output = call.tensor<int64_t>(0);
      const int64_t begin = task * kGrain, end = std::min(count_, begin + kGrain);
      std::iota(output + begin, output + end, begin);
    });
  }

 private:
  const int64_t count_;
};

}  // namespace

void BlockedIota(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Iota", {}) == nullptr) return;
  const sdk::Tensor& output = problem.output();
  candidates.push_back({.name = "blocked",
                        .unusable_reason = output.IsRowMajor() ? "" : "needs a dense output",
                        .create = sdk::Factory<BlockedIotaKernel>(output.shape[0])});
}

}  // namespace quern::cpu
