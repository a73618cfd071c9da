#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/indexing/bags.h"

namespace quern::cpu {
namespace {

class NaiveBagsKernel : public sdk::Kernel {
 public:
  explicit NaiveBagsKernel(const Problem& problem) : bags_(problem), codec_(problem.output()) {}

  void Run(const Call& call) const override {
    for (int64_t bag = 0; bag < bags_.count; ++bag) {
      const auto [begin, end] = bags_.Bounds(call, bag);
      const sdk::Reducer reducer{bags_.mode, end - begin};
      for (int64_t column = 0; column < bags_.width; ++column) {
        double total = reducer.Start();
        for (int64_t i = begin; i < end; ++i) {
          const int64_t row = CheckedIndex(bags_.Index(call, i), bags_.rows);
          total = reducer.Include(
              total, codec_.Real(call.tensor(Bags::kTable), row * bags_.width + column));
        }
        codec_.StoreReal(call.tensor(Bags::kOutput), bag * bags_.width + column,
                         reducer.Finish(total));
      }
    }
  }

 private:
  const Bags bags_;
  const Codec codec_;
};

}  // namespace

void NaiveBags(const Problem& problem, Candidates& candidates) {
  if (Bags::Describes(problem)) AddDenseNaive<NaiveBagsKernel>(problem, candidates);
}

}  // namespace quern::cpu
