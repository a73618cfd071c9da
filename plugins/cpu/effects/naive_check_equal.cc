#include <cmath>
#include <format>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class CheckEqualKernel : public sdk::Kernel {
 public:
  CheckEqualKernel(const Problem& problem, double tolerance)
      : loop_(problem.tensors[0].shape,
              std::array{problem.tensors[0].strides, problem.tensors[1].strides}),
        codec_(problem.tensors[0]),
        tolerance_(tolerance) {}

  void Run(const Call& call) const override {
    loop_.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
      const long double expected = codec_.Exact(call.tensor(0), at[0]),
                        actual = codec_.Exact(call.tensor(1), at[1]);
      const long double error = std::abs(expected - actual) /
                                std::max(1.0L, std::min(std::abs(expected), std::abs(actual)));
      if (expected == actual || error <= tolerance_) return;
      throw sdk::Error(
          QUERN_INVALID_ARGUMENT,
          std::format(
              "expected {:.7g}, got {:.7g}: an error of {:.3g}, over the tolerance of {:.3g}",
              expected, actual, error, tolerance_));
    });
    *call.tensor<uint8_t>(2) = 1;
  }

 private:
  const sdk::StridedLoop loop_;
  const Codec codec_;
  const double tolerance_;
};

}  // namespace

void NaiveCheckEqual(const Problem& problem, Candidates& candidates) {
  if (const sdk::Operation* operation = problem.Single("CheckEqual", {"tolerance"})) {
    candidates.push_back(Naive<CheckEqualKernel>(problem, operation->Floats("tolerance")[0]));
  }
}

}  // namespace quern::cpu
