#include <cmath>

#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/strided_loop.h"
#include "plugins/sdk/epilogue.h"

namespace quern::cpu {
namespace {

using Formula = double (*)(double x, double y, double z);

Formula FindFormula(std::string_view mode) {
  using D = double;
  static constexpr std::pair<std::string_view, Formula> kFormulas[] = {
      // These two are only the clamp that follows every formula.
      {"RELU", [](D x, D, D) { return x; }},
      {"CLAMP", [](D x, D, D) { return x; }},
      {"SIGMOID", [](D x, D, D) { return 1 / (1 + std::exp(-x)); }},
      {"H_SWISH", [](D x, D, D) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"ADD", [](D x, D y, D) { return x + y; }},
      {"SUB", [](D x, D y, D) { return x - y; }},
      {"MUL", [](D x, D y, D) { return x * y; }},
      {"TRUE_DIV", [](D x, D y, D) { return x / y; }},
      {"MAX", [](D x, D y, D) { return x > y || std::isnan(x) ? x : y; }},
      {"MIN", [](D x, D y, D) { return x < y || std::isnan(x) ? x : y; }},
      {"FUSE_MUL_ADD3", [](D x, D y, D z) { return x * y + z; }},
  };
  for (const auto& [name, formula] : kFormulas) {
    if (name == mode) return formula;
  }
  return nullptr;
}

class Kernel : public sdk::Kernel {
 public:
  Kernel(const Problem& problem, Formula formula)
      : loop_(StridedLoop::OverOutputAndInputs(problem)),
        inputs_(problem.input_count),
        formula_(formula),
        clamp_(sdk::ParseClamp(problem.operations[0]).value_or(sdk::Clamp())) {}

  void Run(const Call& call) const override {
    loop_.ParallelElements(call, [&](const StridedLoop::Offsets& at) {
      const auto input = [&](size_t i) { return i < inputs_ ? call.tensor(i)[at[i + 1]] : 0; };
      call.tensor(inputs_)[at[0]] =
          static_cast<float>(clamp_(formula_(input(0), input(1), input(2))));
    });
  }

 private:
  const StridedLoop loop_;
  const size_t inputs_;
  const Formula formula_;
  const sdk::Clamp clamp_;
};

}  // namespace

void NaiveElemwise(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("Elemwise", {"mode", "parameters"});
  if (operation == nullptr || !problem.IsAll(QUERN_FLOAT32)) return;
  if (const Formula formula = FindFormula(operation->Text("mode"))) {
    candidates.push_back(Naive<Kernel>(problem, formula));
  }
}

}  // namespace quern::cpu
