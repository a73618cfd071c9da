#include "plugins/cpu/common/combiners.h"
#include "plugins/cpu/indexing/bags.h"
#include "plugins/cpu/indexing/index_guard.h"

namespace quern::cpu {
namespace {

template <typename Combiner>
class BlockedBagsKernel : public sdk::Kernel {
 public:
  explicit BlockedBagsKernel(const Problem& problem) : bags_(problem) {}

  void Run(const Call& call) const override {
    IndexGuard guard(bags_.rows);
    const int64_t grain = CeilDiv(1 << 14, (bags_.index_count / bags_.count + 1) * bags_.width);
    call.ParallelFor(CeilDiv(bags_.count, grain), [&](int64_t task, int64_t) {
      for (int64_t bag = task * grain; bag < std::min(bags_.count, (task + 1) * grain); ++bag) {
        for (int64_t column = 0; column < bags_.width; column += kColumns)
          ReduceColumns(call, bag, column, guard.checker());
      }
    });
    guard.ThrowIfAnyStrayed();
  }

 private:
  static constexpr int64_t kColumns = 256;
  // This many rows are joined in float32, and those results in double precision.
  static constexpr int64_t kRows = 32;

  void ReduceColumns(const Call& call, int64_t bag, int64_t first,
                     IndexGuard::Checker checked) const {
    const auto [begin, end] = bags_.Bounds(call, bag);
    const sdk::Reducer reducer{bags_.mode, end - begin};
    const int64_t count = std::min(kColumns, bags_.width - first);
    double totals[kColumns];
    std::fill_n(totals, count, reducer.Start());
    for (int64_t i = begin; i < end;) {
      float part[kColumns];
      std::fill_n(part, count, static_cast<float>(reducer.Start()));
      for (const int64_t stop = std::min(end, i + kRows); i < stop; ++i) {
        const int64_t row = checked(bags_.Index(call, i));
        CombineRow<Combiner>(part, call.tensor(Bags::kTable) + row * bags_.width + first, count);
      }
      for (int64_t c = 0; c < count; ++c) totals[c] = Combiner::Combine(totals[c], double{part[c]});
    }
    float* output = call.tensor(Bags::kOutput) + bag * bags_.width + first;
    for (int64_t c = 0; c < count; ++c) output[c] = static_cast<float>(reducer.Finish(totals[c]));
  }

  const Bags bags_;
};

}  // namespace

void BlockedBags(const Problem& problem, Candidates& candidates) {
  if (!Bags::Describes(problem) || problem.output().data_type != QUERN_FLOAT32 ||
      problem.tensors[Bags::kTable].shape[0] == 0) {
    return;
  }
  Candidate& candidate = candidates.emplace_back(Candidate{
      .name = "blocked",
      .unusable_reason = std::ranges::all_of(problem.tensors, IsDense) ? "" : "needs dense tensors",
      .create = sdk::Factory<BlockedBagsKernel<AddCombiner>>(problem)});
  if (problem.operations[0].Text("mode") == "MAX")
    candidate.create = sdk::Factory<BlockedBagsKernel<MaxCombiner>>(problem);
}

}  // namespace quern::cpu
