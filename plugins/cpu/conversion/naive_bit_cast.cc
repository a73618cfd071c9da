
#include "plugins/cpu/common/bytes.h"
#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

class BitCastKernel : public sdk::Kernel {
 public:
  explicit BitCastKernel(const Problem& problem)
      : bytes_(problem.output().elements() * sdk::ElementBytes(problem.output().data_type)) {}

  void Run(const Call& call) const override {
    constexpr int64_t kGrainBytes = 1 << 16;
    if (call.tensor(0) == call.tensor(1)) return;
    call.ParallelFor(CeilDiv(bytes_, kGrainBytes), [&](int64_t task, int64_t) {
      const int64_t first = task * kGrainBytes;
      CopyBytes(call.tensor<char>(1) + first, call.tensor<char>(0) + first,
                std::min(kGrainBytes, bytes_ - first));
    });
  }

 private:
  const int64_t bytes_;
};

}  // namespace

void NaiveBitCast(const Problem& problem, Candidates& candidates) {
  if (problem.Single("BitCast", {"to"}) != nullptr)
    AddDenseNaive<BitCastKernel>(problem, candidates).overwritable_inputs = 1;
}

}  // namespace quern::cpu
