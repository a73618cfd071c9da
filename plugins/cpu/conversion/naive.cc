#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/conversion.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class NaiveTypeCvtKernel : public sdk::Kernel {
 public:
  explicit NaiveTypeCvtKernel(const Problem& problem)
      : loop_(sdk::StridedLoop::OverOutputAndInputs(problem)),
        from_(problem.tensors[0]),
        to_(problem.output()),
        scale_(problem.output().scale),
        ties_away_(sdk::RoundsTiesAway(problem.operations[0])) {}

  void Run(const Call& call) const override {
    const void* input = call.tensor(0);
    void* output = call.tensor(1);
    loop_.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      if (ties_away_) {
        const float units = static_cast<float>(from_.Real(input, at[1])) / scale_;
        return to_.StoreUnits(output, at[0], std::round(units));
      }
      if (from_.is_real()) return to_.StoreReal(output, at[0], from_.Real(input, at[1]));
      const Wide value = from_.Integer(input, at[1]);
      if (!to_.is_real()) return to_.StoreInteger(output, at[0], value);
      // By way of a double, a large integer would be rounded twice.
      to_.StoreReal(
          output, at[0],
          to_.type() == QUERN_FLOAT32 ? static_cast<float>(value) : static_cast<double>(value));
    });
  }

 private:
  const sdk::StridedLoop loop_;
  const Codec from_, to_;
  const float scale_;
  const bool ties_away_;
};

}  // namespace

void NaiveTypeCvt(const Problem& problem, Candidates& candidates) {
  if (!sdk::IsLoneConversion(problem)) return;
  candidates.push_back(Naive<NaiveTypeCvtKernel>(problem));
  candidates.back().overwritable_inputs = 1;
}

}  // namespace quern::cpu
