#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/sequences/random_numbers.h"

namespace quern::cpu {
namespace {

class RandomKernel : public sdk::Kernel {
 public:
  explicit RandomKernel(const Problem& problem)
      : codec_(problem.output()), count_(problem.output().elements()), settings_(problem) {}

  void Run(const Call& call) const override {
    const RandomNumbers numbers(settings_);
    for (int64_t i = 0; i < count_; ++i)
      codec_.StoreReal(call.tensor(0), i, numbers.PairAt(i - i % 2)[i % 2]);
  }

 private:
  const Codec codec_;
  const int64_t count_;
  const RandomNumbers::Settings settings_;
};

}  // namespace

void NaiveRandom(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("Random", {"distribution", "seed", "to"});
  if (operation == nullptr) return;
  Candidate& candidate = AddDenseNaive<RandomKernel>(problem, candidates);
  if (operation->Floats("seed").empty()) candidate.attributes &= ~QUERN_ALGORITHM_REPRODUCIBLE;
}

}  // namespace quern::cpu
