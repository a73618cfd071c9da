#include <cstring>

#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/elemwise/formulas.h"

namespace quern::cpu {
namespace {

// Each total is rounded to the type, as in ONNX Runtime and NumPy.
class AccumulateKernel : public sdk::Kernel {
 public:
  explicit AccumulateKernel(const Problem& problem)
      : operation_(problem.operations[0]),
        codec_(problem.output()),
        lines_(problem.output().shape, operation_.Int("axis")),
        combination_(operation_.Text("mode"), codec_),
        identity_(operation_.Text("mode") == "MUL" ? 1 : 0),
        exclusive_(operation_.Int("exclusive") != 0),
        reverse_(operation_.Int("reverse") != 0) {}

  void Run(const Call& call) const override {
    const int64_t bytes = codec_.bits() / 8;
    call.ParallelFor(lines_.count, [&](int64_t line, int64_t) {
      uint64_t total = 0;
      codec_.StoreReal(&total, 0, identity_);
      for (int64_t i = 0; i < lines_.length; ++i) {
        const int64_t at = lines_.Offset(line, reverse_ ? lines_.length - 1 - i : i) * bytes;
        const uint64_t before = total;
        combination_(&total, call.tensor<char>(0) + at, &total);
        std::memcpy(call.tensor<char>(1) + at, exclusive_ ? &before : &total, bytes);
      }
    });
  }

 private:
  const sdk::Operation operation_;
  const Codec codec_;
  const Lines lines_;
  const Combination combination_;
  const double identity_;
  const bool exclusive_, reverse_;
};

}  // namespace

void NaiveAccumulate(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Accumulate", {"axis", "exclusive", "mode", "reverse"}) != nullptr)
    AddDenseNaive<AccumulateKernel>(problem, candidates);
}

}  // namespace quern::cpu
