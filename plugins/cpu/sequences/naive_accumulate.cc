#include <cstring>

#include "plugins/cpu/common/line_loop.h"
#include "plugins/cpu/elemwise/formulas.h"

namespace quern::cpu {
namespace {

// Each total is rounded to the type, as in ONNX Runtime and NumPy.
class AccumulateKernel : public sdk::Kernel {
 public:
  explicit AccumulateKernel(const Problem& problem)
      : operation_(problem.operations[0]),
        codec_(problem.output()),
        lines_(problem.output().shape, operation_.Int("axis"),
               {problem.output().strides, problem.tensors[0].strides}, problem.workers),
        combination_(operation_.Text("mode"), codec_),
        identity_(operation_.Text("mode") == "MUL" ? 1 : 0),
        exclusive_(operation_.Int("exclusive") != 0),
        reverse_(operation_.Int("reverse") != 0) {}

  void Run(const Call& call) const override {
    const int64_t bytes = codec_.bits() / 8;
    const sdk::StridedLoop::Axis &along = lines_.along(), &across = lines_.across();
    lines_.Parallel(call, [&](const LineLoop::Offsets& first, int64_t count, int64_t) {
      for (int64_t line = 0; line < count; ++line) {
        uint64_t total = 0;
        codec_.StoreReal(&total, 0, identity_);
        for (int64_t step = 0; step < along.extent; ++step) {
          const int64_t i = reverse_ ? along.extent - 1 - step : step;
          const auto at = [&](size_t operand) {
            return (first[operand] + line * across.strides[operand] + i * along.strides[operand]) *
                   bytes;
          };
          const uint64_t before = total;
          combination_(&total, call.tensor<char>(0) + at(1), &total);
          std::memcpy(call.tensor<char>(1) + at(0), exclusive_ ? &before : &total, bytes);
        }
      }
    });
  }

 private:
  const sdk::Operation operation_;
  const Codec codec_;
  const LineLoop lines_;
  const Combination combination_;
  const double identity_;
  const bool exclusive_, reverse_;
};

}  // namespace

void NaiveAccumulate(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Accumulate", {"axis", "exclusive", "mode", "reverse"}) != nullptr)
    candidates.push_back(Naive<AccumulateKernel>(problem));
}

}  // namespace quern::cpu
