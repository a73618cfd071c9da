#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/elemwise/formulas.h"
#include "plugins/sdk/chain.h"

namespace quern::cpu {
namespace {

// One of the two is set.
struct Formula {
  RealFormula real;
  IntegerFormula integer;
};

class NaiveElemwiseKernel : public sdk::Kernel {
 public:
  NaiveElemwiseKernel(const Problem& problem, sdk::Chain chain, std::vector<Formula> formulas)
      : chain_(std::move(chain)),
        formulas_(std::move(formulas)),
        codecs_(problem.tensors.begin(), problem.tensors.end()) {}

  void Run(const Call& call) const override {
    const size_t inputs = chain_.input_count;
    chain_.loop.ParallelElements(call, [&](const sdk::StridedLoop::Offsets& at) {
      // What passes between links is stored in its own type, and so rounded as if unfused.
      std::array<uint64_t, sdk::Chain::kMaxTensors> between;
      const auto base = [&](size_t i) -> void* {
        return i <= inputs ? call.tensor<void>(i) : &between[i];
      };
      const auto offset = [&](size_t i) { return i > inputs ? 0 : at[i == inputs ? 0 : i + 1]; };
      for (size_t n = 0; n < formulas_.size(); ++n)
        Apply(chain_.links[n], formulas_[n], base, offset);
    });
  }

 private:
  template <typename Base, typename Offset>
  void Apply(const sdk::Chain::Link& link, Formula formula, Base base, Offset offset) const {
    const Codec &type = codecs_[link.inputs[0]], &result = codecs_[link.output];
    if (formula.real != nullptr) {
      std::array<double, 4> v = {0, link.parameters[0], link.parameters[1]};
      std::ranges::transform(link.inputs, v.begin(),
                             [&](size_t i) { return type.Real(base(i), offset(i)); });
      result.StoreReal(base(link.output), offset(link.output),
                       formula.real(v[0], v[1], v[2], v[3]));
    } else {
      std::array<Wide, 4> v{};
      std::ranges::transform(link.inputs, v.begin(),
                             [&](size_t i) { return type.Integer(base(i), offset(i)); });
      result.StoreInteger(base(link.output), offset(link.output), formula.integer(v, type));
    }
  }

  const sdk::Chain chain_;
  const std::vector<Formula> formulas_;
  const std::vector<Codec> codecs_;
};

}  // namespace

void NaiveElemwise(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Chain> chain = sdk::Chain::Parse(problem);
  if (!chain) return;
  std::vector<Formula> formulas;
  for (const sdk::Chain::Link& link : chain->links) {
    const Codec type(problem.tensors[link.inputs[0]]);
    const bool real = type.is_real();
    formulas.push_back({real ? FindRealFormula(link.mode, type) : nullptr,
                        real ? nullptr : FindIntegerFormula(link.mode)});
    if (formulas.back().real == nullptr && formulas.back().integer == nullptr) return;
  }
  candidates.push_back(Naive<NaiveElemwiseKernel>(problem, *chain, formulas));
  candidates.back().overwritable_inputs = ~uint64_t{0};
}

}  // namespace quern::cpu
