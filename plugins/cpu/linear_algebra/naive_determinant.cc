// Gaussian elimination with partial pivoting, in float64.
#include <cmath>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/linear_algebra/updates.h"

namespace quern::cpu {
namespace {

class DeterminantKernel : public sdk::Kernel {
 public:
  explicit DeterminantKernel(const Problem& problem)
      : codec_(problem.output()),
        count_(problem.output().elements()),
        size_(problem.tensors[0].shape.back()) {}

  // A lone matrix needs only one copy.
  int64_t workspace_bytes(int64_t workers) const {
    return (count_ > 1 ? workers : 1) * CopyCount() * int64_t{sizeof(double)};
  }

  void Run(const Call& call) const override {
    const int64_t area = size_ * size_, grain = CeilDiv(1 << 11, area + 1);
    call.ParallelFor(CeilDiv(count_, grain), [&](int64_t task, int64_t worker) {
      double* copy =
          reinterpret_cast<double*>(call.workspace()) + (count_ > 1 ? worker : 0) * CopyCount();
      for (int64_t matrix = task * grain; matrix < std::min(count_, (task + 1) * grain); ++matrix) {
        for (int64_t i = 0; i < area; ++i) copy[i] = codec_.Real(call.tensor(0), matrix * area + i);
        codec_.StoreReal(call.tensor(1), matrix, Eliminate(call, copy));
      }
    });
  }

 private:
  int64_t CopyCount() const { return RoundUp(size_ * size_, 8); }

  double Eliminate(const Call& call, double* corner) const {
    double product = 1;
    for (int64_t left = size_; left > 0 && !call.IsAbandoned(); --left) {
      double* best = corner;
      for (int64_t i = 1; i < left; ++i) {
        double* row = corner + i * size_;
        if (std::abs(*row) > std::abs(*best) || std::isnan(*row)) best = row;
      }
      if (best != corner) {
        std::swap_ranges(corner, corner + left, best);
        product = -product;
      }
      product *= *corner;
      if (left == 1) break;
      // A column of zeros has nothing to eliminate, but a NaN further on must still be met.
      if (*corner == 0) *corner = 1;
      EliminateBelow(corner, size_, left);
      corner += size_ + 1;
    }
    return product;
  }

  const Codec codec_;
  const int64_t count_, size_;
};

}  // namespace

void NaiveDeterminant(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Determinant", {}) == nullptr) return;
  AddDenseNaive<DeterminantKernel>(problem, candidates).workspace_bytes =
      DeterminantKernel(problem).workspace_bytes(problem.workers);
}

}  // namespace quern::cpu
