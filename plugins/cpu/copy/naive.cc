#include <cstring>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class NaiveCopyKernel : public sdk::Kernel {
 public:
  explicit NaiveCopyKernel(const Problem& problem)
      : loop_(sdk::StridedLoop::OverOutputAndInputs(problem)),
        bytes_(sdk::ElementBytes(problem.output().data_type)) {}

  void Run(const Call& call) const override {
    loop_.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      std::memcpy(call.tensor<char>(1) + at[0] * bytes_, call.tensor<char>(0) + at[1] * bytes_,
                  bytes_);
    });
  }

 private:
  const sdk::StridedLoop loop_;
  const int64_t bytes_;
};

}  // namespace

void NaiveCopy(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Copy", {}) != nullptr) candidates.push_back(Naive<NaiveCopyKernel>(problem));
}

}  // namespace quern::cpu
