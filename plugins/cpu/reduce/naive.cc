#include "plugins/cpu/reduce/reduction.h"

namespace quern::cpu {
namespace {

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(Reduction reduction) : reduction_(std::move(reduction)) {}

  void Run(const Call& call) const override {
    const auto reduce = [&](const StridedLoop::Offsets& kept) {
      double total = reduction_.Start();
      reduction_.reduced.ForEachElement([&](const StridedLoop::Offsets& at) {
        total = reduction_.Combine(total, call.tensor(0)[kept[0] + at[0]]);
      });
      call.tensor(1)[kept[1]] = static_cast<float>(reduction_.Finish(total));
    };
    reduction_.kept.ParallelElements(call, reduce, reduction_.Grain());
  }

 private:
  const Reduction reduction_;
};

}  // namespace

void NaiveReduce(const Problem& problem, Candidates& candidates) {
  if (const auto reduction = Reduction::Parse(problem))
    candidates.push_back(Naive<Kernel>(*reduction));
}

}  // namespace quern::cpu
