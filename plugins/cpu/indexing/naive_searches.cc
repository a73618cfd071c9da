// FindWhere and NonZero count first, and then ask the host for an output of that size.
#include "plugins/cpu/algorithms.h"
#include "plugins/cpu/indexing/criterion.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {
namespace {

class Search : public sdk::Kernel {
 public:
  Search(const sdk::Tensor& mask, const Criterion& criterion)
      : shape_(mask.shape),
        loop_(sdk::StridedLoop::InRowMajorOrder(mask)),
        codec_(mask),
        criterion_(criterion) {}

 protected:
  // Calls body(index) with the row-major index of each match.
  template <typename Body>
  void ForEachMatch(const Call& call, Body body) const {
    loop_.ForEachElement([&](const sdk::StridedLoop::Offsets& at) {
      if (criterion_.Matches(codec_.Exact(call.tensor(0), at[1]))) body(at[0]);
    });
  }
  int64_t Count(const Call& call) const {
    int64_t count = 0;
    ForEachMatch(call, [&](int64_t) { ++count; });
    return count;
  }

  const Dims shape_;

 private:
  const sdk::StridedLoop loop_;
  const Codec codec_;
  const Criterion criterion_;
};

class FindWhere : public Search {
 public:
  using Search::Search;

  void Run(const Call& call) const override {
    auto* indices = call.AllocateOutput<int32_t>(std::array{Count(call)});
    ForEachMatch(call, [&](int64_t index) { *indices++ = static_cast<int32_t>(index); });
  }
};

class NonZero : public Search {
 public:
  using Search::Search;

  void Run(const Call& call) const override {
    const int64_t rank = std::ssize(shape_), count = Count(call);
    auto* column = call.AllocateOutput<int64_t>(std::array{rank, count});
    ForEachMatch(call, [&](int64_t index) {
      for (int64_t axis = rank - 1; axis >= 0; index /= shape_[axis--])
        column[axis * count] = index % shape_[axis];
      ++column;
    });
  }
};

}  // namespace

void NaiveSearch(const Problem& problem, Candidates& candidates) {
  const std::optional<Criterion> criterion = Criterion::Parse(problem);
  if (!criterion) return;
  candidates.push_back(problem.operations[0].name == "NonZero"
                           ? Naive<NonZero>(problem.tensors[0], *criterion)
                           : Naive<FindWhere>(problem.tensors[0], *criterion));
}

}  // namespace quern::cpu
