#include <cmath>
#include <numeric>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/line_loop.h"
#include "plugins/cpu/indexing/top_order.h"

namespace quern::cpu {
namespace {

class TopIndicesKernel : public sdk::Kernel {
 public:
  explicit TopIndicesKernel(const Problem& problem)
      : codec_(problem.tensors[0]),
        order_(*TopOrder::Parse(problem)),
        lines_(problem.tensors[0].shape, order_.axis,
               {problem.tensors[0].strides, problem.output().strides}, problem.workers),
        wanted_(problem.output().shape[order_.axis]) {}

  void Run(const Call& call) const override {
    const sdk::StridedLoop::Axis &along = lines_.along(), &across = lines_.across();
    lines_.Parallel(call, [&](const LineLoop::Offsets& first, int64_t count, int64_t worker) {
      const std::span order(reinterpret_cast<int64_t*>(call.workspace()) + worker * along.extent,
                            along.extent);
      for (int64_t line = 0; line < count; ++line) {
        const auto at = [&](size_t operand, int64_t i) {
          return first[operand] + line * across.strides[operand] + i * along.strides[operand];
        };
        std::iota(order.begin(), order.end(), 0);
        std::ranges::partial_sort(order, order.begin() + wanted_, [&](int64_t a, int64_t b) {
          const std::weak_ordering result = Compare(call.tensor(0), at(0, a), at(0, b));
          return result == 0 ? (order_.last_wins ? a > b : a < b) : (result > 0) == order_.largest;
        });
        for (int64_t i = 0; i < wanted_; ++i) call.tensor<int64_t>(1)[at(1, i)] = order[i];
      }
    });
  }

 private:
  // NaN is the largest, unless it is to win among the smallest.
  std::weak_ordering Compare(const void* input, int64_t a, int64_t b) const {
    if (!codec_.is_real()) return codec_.Integer(input, a) <=> codec_.Integer(input, b);
    const double x = codec_.Units(input, a), y = codec_.Units(input, b);
    if (std::isunordered(x, y)) {
      const std::strong_ordering by_nan = std::isnan(x) <=> std::isnan(y);
      return order_.nan_wins == order_.largest ? by_nan : 0 <=> by_nan;
    }
    return (x > y) <=> (x < y);
  }

  const Codec codec_;
  const TopOrder order_;
  const LineLoop lines_;
  const int64_t wanted_;
};

}  // namespace

void NaiveTopIndices(const Problem& problem, Candidates& candidates) {
  const std::optional<TopOrder> order = TopOrder::Parse(problem);
  if (!order) return;
  candidates.emplace_back(Naive<TopIndicesKernel>(problem)).workspace_bytes =
      problem.workers * problem.tensors[0].shape[order->axis] * int64_t{sizeof(int64_t)};
}

}  // namespace quern::cpu
