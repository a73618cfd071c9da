#include <cstring>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class SelectKernel : public sdk::Kernel {
 public:
  explicit SelectKernel(const Problem& problem)
      : loop_(sdk::StridedLoop::OverOutputAndInputs(problem)),
        bytes_(sdk::ElementBytes(problem.output().data_type)) {}

  void Run(const Call& call) const override {
    // A size that the compiler knows makes the copy one instruction.
    bytes_ == 4 ? Select(call, std::integral_constant<int64_t, 4>()) : Select(call, bytes_);
  }

 private:
  void Select(const Call& call, auto bytes) const {
    const char *condition = call.tensor<char>(0), *if_true = call.tensor<char>(1),
               *if_false = call.tensor<char>(2);
    char* output = call.tensor<char>(3);
    const sdk::StridedLoop::Offsets step = loop_.row().strides;
    loop_.ParallelRows(call, [=](const sdk::StridedLoop::Offsets& first, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const auto at = [&](size_t operand) { return first[operand] + i * step[operand]; };
        std::memcpy(output + at(0) * bytes,
                    condition[at(1)] != 0 ? if_true + at(2) * bytes : if_false + at(3) * bytes,
                    bytes);
      }
    });
  }

  const sdk::StridedLoop loop_;
  const int64_t bytes_;
};

}  // namespace

void NaiveSelect(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Select", {}) != nullptr) candidates.push_back(Naive<SelectKernel>(problem));
}

}  // namespace quern::cpu
