#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/cuda/common/teams.cuh"
#include "plugins/sdk/reduction.h"

namespace quern::cuda {
namespace {

template <typename T>
struct ReduceLines {
  static constexpr int kThreads = Teams::kThreads;

  __device__ void operator()() const {
    const int line = teams.line();
    double total = reducer.Start();
    if (line >= 0) {
      const T* first = input + kept.Offset(0, line);
      for (int i = teams.member(); i < reducer.count; i += teams.size())
        total = reducer.Include<double>(total, static_cast<float>(first[reduced.Offset(0, i)]));
    }
    total = teams.Combine(total, [&](double a, double b) { return reducer.Combine(a, b); });
    if (line >= 0 && teams.member() == 0)
      output[kept.Offset(1, line)] = static_cast<T>(static_cast<float>(reducer.Finish(total)));
  }

  const T* input;
  T* output;
  sdk::Reducer reducer;
  Walk<2> kept;
  Walk<1> reduced;
  Teams teams;
};

}  // namespace

void Reduce(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Reduction> parsed = sdk::Reduction::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  AddCandidate(candidates, "teams",
               [r = *parsed, type = problem.output().data_type](const Call& call) {
                 const Teams teams(r.kept.elements(), r.count, r.reduced.row().strides[0] == 1);
                 WithFloatType(type, [&]<typename T>() {
                   Launch(call, teams.blocks(),
                          ReduceLines<T>{call.tensor<T>(0),
                                         call.tensor<T>(1),
                                         {r.mode, r.count},
                                         Walk<2>(r.kept),
                                         Walk<1>(r.reduced),
                                         teams});
                 });
               });
}

}  // namespace quern::cuda
