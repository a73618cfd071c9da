#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/keys/find_key.h"

namespace quern::cpu {
namespace {

class FindKeyKernel : public sdk::Kernel {
 public:
  explicit FindKeyKernel(const Problem& problem)
      : count_(problem.output().elements()), keys_(problem.tensors[1].elements()) {}

  void Run(const Call& call) const override {
    constexpr int64_t kGrain = 1 << 11, kTogether = 8;
    call.ParallelFor(CeilDiv(count_, kGrain), [&](int64_t task, int64_t) {
      const int64_t *keys = call.tensor<int64_t>(1), *wanted = call.tensor<int64_t>(0);
      const int64_t end = std::min(count_, (task + 1) * kGrain), key_count = keys_;
      auto* positions = call.tensor<int64_t>(2);
      int64_t i = task * kGrain;
      for (; i + kTogether <= end; i += kTogether)
        FindKeys<kTogether>(keys, key_count, wanted + i, positions + i);
      for (; i < end; ++i) positions[i] = FindKey(keys, key_count, wanted[i]);
    });
  }

 private:
  const int64_t count_, keys_;
};

}  // namespace

void NaiveFindKey(const Problem& problem, Candidates& candidates) {
  if (problem.Single("FindKey", {}) != nullptr) AddDenseNaive<FindKeyKernel>(problem, candidates);
}

}  // namespace quern::cpu
