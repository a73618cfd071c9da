// Gives a variable's next value. The host makes it the variable's once the whole run has succeeded.
#include <cmath>
#include <format>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

// As a factor that wraps, like the type's own arithmetic.
uint64_t Whole(float coefficient) {
  if (coefficient == std::round(coefficient) && std::abs(coefficient) < 0x1p63F)
    return static_cast<int64_t>(coefficient);
  throw sdk::Error(
      QUERN_INVALID_ARGUMENT,
      std::format("an integer variable needs whole alpha, beta and bias, got {}", coefficient));
}

class AddUpdateKernel : public sdk::Kernel {
 public:
  explicit AddUpdateKernel(const Problem& problem)
      : loop_(sdk::StridedLoop::OverOutputAndInputs(problem)), codec_(problem.output()) {}

  void Run(const Call& call) const override {
    const void *old = call.tensor(0), *delta = call.tensor(1);
    const float alpha = *call.tensor(2), beta = *call.tensor(3), bias = *call.tensor(4);
    void* next = call.tensor(5);
    if (codec_.is_real()) {
      // A plain copy erases a NaN.
      const bool copies = alpha == 0 && beta == 1 && bias == 0;
      loop_.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
        const double change = codec_.Real(delta, at[2]);
        codec_.StoreReal(next, at[0],
                         copies ? change : alpha * codec_.Real(old, at[1]) + beta * change + bias);
      });
      return;
    }
    const uint64_t a = Whole(alpha), b = Whole(beta), c = Whole(bias);
    loop_.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      codec_.StoreInteger(next, at[0],
                          a * static_cast<uint64_t>(codec_.Integer(old, at[1])) +
                              b * static_cast<uint64_t>(codec_.Integer(delta, at[2])) + c);
    });
  }

 private:
  const sdk::StridedLoop loop_;
  const Codec codec_;
};

}  // namespace

void NaiveAddUpdate(const Problem& problem, Candidates& candidates) {
  if (problem.Single("AddUpdate", {}) != nullptr)
    candidates.push_back(Naive<AddUpdateKernel>(problem));
}

}  // namespace quern::cpu
