#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/common/codec.h"
#include "plugins/sdk/reduction.h"

namespace quern::cpu {
namespace {

using Mode = sdk::Reduction::Mode;
using Offsets = sdk::StridedLoop::Offsets;

class NaiveReduceKernel : public sdk::Kernel {
 public:
  NaiveReduceKernel(const Problem& problem, sdk::Reduction reduction)
      : reduction_(std::move(reduction)), input_(problem.tensors[0]), output_(problem.output()) {}

  void Run(const Call& call) const override {
    const auto reduce = [&](const Offsets& kept) {
      input_.is_real() ? ReduceReals(call, kept) : ReduceIntegers(call, kept);
    };
    reduction_.kept.ParallelElements(call, reduce, reduction_.Grain());
  }

 private:
  template <typename T, typename Read>
  T Total(T total, const Offsets& kept, Read read) const {
    reduction_.reduced.ForEachElement(
        [&](const Offsets& at) { total = reduction_.Include<T>(total, read(kept[0] + at[0])); });
    return total;
  }

  void ReduceReals(const Call& call, const Offsets& kept) const {
    // Where the result scales as the input does, quantized values stay exact integers.
    const bool in_units =
        reduction_.mode != Mode::kProduct && reduction_.mode != Mode::kSumOfSquares;
    const double result = reduction_.Finish(Total(reduction_.Start(), kept, [&](int64_t offset) {
      return in_units ? input_.Units(call.tensor(0), offset) : input_.Real(call.tensor(0), offset);
    }));
    in_units ? output_.StoreUnits(call.tensor(1), kept[1], result)
             : output_.StoreReal(call.tensor(1), kept[1], result);
  }

  void ReduceIntegers(const Call& call, const Offsets& kept) const {
    const auto read = [&](int64_t offset) { return input_.Integer(call.tensor(0), offset); };
    const Mode mode = reduction_.mode;
    Wide result = 0;
    if (mode == Mode::kProduct || mode == Mode::kSumOfSquares) {
      result = Total<uint64_t>(mode == Mode::kProduct ? 1 : 0, kept, read);
    } else {
      result = Total<Wide>(mode == Mode::kMax   ? input_.Lowest()
                           : mode == Mode::kMin ? input_.Highest()
                                                : 0,
                           kept, read);
    }
    if (mode == Mode::kMean) result /= std::max<int64_t>(reduction_.reduced.elements(), 1);
    output_.StoreInteger(call.tensor(1), kept[1], result);
  }

  const sdk::Reduction reduction_;
  const Codec input_, output_;
};

}  // namespace

void NaiveReduce(const Problem& problem, Candidates& candidates) {
  if (const auto reduction = sdk::Reduction::Parse(problem))
    candidates.push_back(Naive<NaiveReduceKernel>(problem, *reduction));
}

}  // namespace quern::cpu
