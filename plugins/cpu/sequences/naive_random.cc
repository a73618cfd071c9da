#include <bit>
#include <optional>
#include <random>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

// Those of the mantissa. With more, a uniform number could round up to 1.
int Digits(QuernDataType type) {
  return type == QUERN_FLOAT64 ? 53 : type == QUERN_FLOAT32 ? 24 : type == QUERN_FLOAT16 ? 11 : 8;
}

class RandomKernel : public sdk::Kernel {
 public:
  explicit RandomKernel(const Problem& problem)
      : codec_(problem.output()),
        count_(problem.output().elements()),
        normal_(problem.operations[0].Text("distribution") == "NORMAL") {
    for (double seed : problem.operations[0].Floats("seed")) seed_ = std::bit_cast<uint64_t>(seed);
  }

  void Run(const Call& call) const override {
    thread_local std::mt19937_64 seeds(std::random_device{}());
    std::mt19937_64 bits(seed_ ? *seed_ : seeds());
    std::normal_distribution<double> normal;
    const int digits = Digits(codec_.type());
    for (int64_t i = 0; i < count_; ++i) {
      codec_.StoreReal(call.tensor(0), i,
                       normal_ ? normal(bits)
                               : std::ldexp(static_cast<double>(bits() >> (64 - digits)), -digits));
    }
  }

 private:
  const Codec codec_;
  const int64_t count_;
  const bool normal_;
  std::optional<uint64_t> seed_;
};

}  // namespace

void NaiveRandom(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("Random", {"distribution", "seed", "to"});
  if (operation == nullptr) return;
  Candidate& candidate = AddDenseNaive<RandomKernel>(problem, candidates);
  if (operation->Floats("seed").empty()) candidate.attributes &= ~QUERN_ALGORITHM_REPRODUCIBLE;
}

}  // namespace quern::cpu
