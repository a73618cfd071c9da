// Converts as the CPU does, bit for bit.
#include "plugins/cuda/common/codec.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/sdk/conversion.h"

namespace quern::cuda {
namespace {

struct ConvertElement {
  __device__ void operator()(int index) const {
    to.Store(output, walk.Offset(0, index),
             to.Converted(from, from.Load(input, walk.Offset(1, index))));
  }

  const void* input;
  void* output;
  Codec from, to;
  Walk<2> walk;
};

}  // namespace

void TypeCvt(const Problem& problem, Candidates& candidates) {
  if (!sdk::IsLoneConversion(problem)) return;
  const sdk::Tensor &input = problem.tensors[0], &output = problem.output();
  if (!Codec::Knows(input) || !Codec::Knows(output)) return;
  const auto run = [from = Codec(input),
                    to = Codec(output, sdk::RoundsTiesAway(problem.operations[0])),
                    loop = sdk::StridedLoop::OverOutputAndInputs(problem)](const Call& call) {
    LaunchForEach(call, loop.elements(),
                  ConvertElement{call.tensor(0), call.tensor(1), from, to, Walk<2>(loop)});
  };
  AddCandidate(candidates, "strided", run).overwritable_inputs = 1;
}

}  // namespace quern::cuda
