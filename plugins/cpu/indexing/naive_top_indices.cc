#include <cmath>
#include <numeric>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

class TopIndicesKernel : public sdk::Kernel {
 public:
  explicit TopIndicesKernel(const Problem& problem)
      : codec_(problem.tensors[0]),
        input_(problem.tensors[0].shape, problem.operations[0].Int("axis")),
        output_(problem.output().shape, problem.operations[0].Int("axis")),
        largest_(problem.operations[0].Text("order") == "LARGEST"),
        first_wins_(problem.operations[0].Text("ties") == "FIRST") {}

  void Run(const Call& call) const override {
    const int64_t grain = CeilDiv(1 << 12, input_.length);
    call.ParallelFor(CeilDiv(input_.count, grain), [&](int64_t task, int64_t worker) {
      const std::span order(reinterpret_cast<int64_t*>(call.workspace()) + worker * input_.length,
                            input_.length);
      for (int64_t line = task * grain; line < std::min(input_.count, (task + 1) * grain); ++line) {
        std::iota(order.begin(), order.end(), 0);
        std::ranges::partial_sort(order, order.begin() + output_.length, [&](int64_t a, int64_t b) {
          const std::weak_ordering result =
              Compare(call.tensor(0), input_.Offset(line, a), input_.Offset(line, b));
          return result == 0 ? (first_wins_ ? a < b : a > b) : (result > 0) == largest_;
        });
        for (int64_t i = 0; i < output_.length; ++i)
          call.tensor<int64_t>(1)[output_.Offset(line, i)] = order[i];
      }
    });
  }

 private:
  // NaN is the largest.
  std::weak_ordering Compare(const void* input, int64_t a, int64_t b) const {
    if (!codec_.is_real()) return codec_.Integer(input, a) <=> codec_.Integer(input, b);
    const double x = codec_.Units(input, a), y = codec_.Units(input, b);
    if (std::isunordered(x, y)) return std::isnan(x) <=> std::isnan(y);
    return (x > y) <=> (x < y);
  }

  const Codec codec_;
  const Lines input_, output_;
  const bool largest_, first_wins_;
};

}  // namespace

void NaiveTopIndices(const Problem& problem, Candidates& candidates) {
  const sdk::Operation* operation = problem.Single("TopIndices", {"axis", "order", "ties"});
  if (operation == nullptr) return;
  AddDenseNaive<TopIndicesKernel>(problem, candidates).workspace_bytes =
      problem.workers * problem.tensors[0].shape[operation->Int("axis")] * int64_t{sizeof(int64_t)};
}

}  // namespace quern::cpu
