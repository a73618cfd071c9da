#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/sequences/random_numbers.h"

namespace quern::cpu {
namespace {

class BlockedRandomKernel : public sdk::Kernel {
 public:
  explicit BlockedRandomKernel(const Problem& problem)
      : codec_(problem.output()), count_(problem.output().elements()), settings_(problem) {}

  void Run(const Call& call) const override {
    float* output = call.tensor(0);
    if (codec_.type() == QUERN_FLOAT32)
      return Draw(call, [output](int64_t i, double x) { output[i] = static_cast<float>(x); });
    Draw(call, [&](int64_t i, double x) { codec_.StoreReal(output, i, x); });
  }

 private:
  template <typename Store>
  void Draw(const Call& call, Store store) const {
    constexpr int64_t kGrain = 1 << 11;
    const RandomNumbers numbers(settings_);
    call.ParallelFor(CeilDiv(count_, kGrain), [&](int64_t task, int64_t) {
      for (int64_t i = task * kGrain, end = std::min(count_, i + kGrain); i < end; i += 2) {
        const auto [first, second] = numbers.PairAt(i);
        store(i, first);
        if (i + 1 < end) store(i + 1, second);
      }
    });
  }

  const Codec codec_;
  const int64_t count_;
  const RandomNumbers::Settings settings_;
};

}  // namespace

void BlockedRandom(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("Random", {"distribution", "seed", "to"});
  if (operation == nullptr) return;
  candidates.push_back(
      {.name = "blocked",
       .unusable_reason = problem.output().IsRowMajor() ? "" : "needs a dense output",
       .create = sdk::Factory<BlockedRandomKernel>(problem)});
  if (operation->Floats("seed").empty())
    candidates.back().attributes &= ~QUERN_ALGORITHM_REPRODUCIBLE;
}

}  // namespace quern::cpu
