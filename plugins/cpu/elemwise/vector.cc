#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/strided_loop.h"
#include "plugins/cpu/elemwise/rows.h"

namespace quern::cpu {
namespace {

class Kernel : public sdk::Kernel {
 public:
  Kernel(StridedLoop loop, size_t inputs, ElemwiseRowFunction function, sdk::Clamp clamp)
      : loop_(std::move(loop)), inputs_(inputs), function_(function), clamp_(clamp) {}

  void Run(const Call& call) const override {
    loop_.ParallelRows(call, [&](const StridedLoop::Offsets& at, int64_t count) {
      ElemwiseRow row{.output = call.tensor(inputs_) + at[0], .count = count, .clamp = clamp_};
      for (size_t i = 0; i < inputs_; ++i) {
        row.inputs[i] = call.tensor(i) + at[i + 1];
        row.strides[i] = loop_.row().strides[i + 1];
      }
      function_(row);
    });
  }

 private:
  const StridedLoop loop_;
  const size_t inputs_;
  const ElemwiseRowFunction function_;
  const sdk::Clamp clamp_;
};

}  // namespace

void VectorElemwise(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("Elemwise", {"mode", "parameters"});
  if (operation == nullptr || !problem.IsAll(QUERN_FLOAT32)) return;
  const ElemwiseRowFunction function = FindElemwiseRowFunction(operation->Text("mode"));
  if (function == nullptr) return;
  const StridedLoop loop = StridedLoop::OverOutputAndInputs(problem);
  const bool in_step =
      std::ranges::all_of(loop.row().strides, [](int64_t s) { return s == 0 || s == 1; });
  candidates.push_back({
      .name = "vector",
      .unusable_reason = in_step ? "" : "needs operands with the same innermost axis",
      .overwritable_inputs = ~uint64_t{0},
      .create = sdk::Factory<Kernel>(loop, problem.input_count, function,
                                     sdk::ParseClamp(*operation).value_or(sdk::Clamp())),
  });
}

}  // namespace quern::cpu
