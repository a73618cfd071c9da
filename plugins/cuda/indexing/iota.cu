#include "plugins/cuda/common/launch.cuh"

namespace quern::cuda {
namespace {

struct WriteIndex {
  __device__ void operator()(int index) const { output[index * stride] = index; }

  int64_t* output;
  int64_t stride;
};

}  // namespace

void Iota(const Problem& problem, Candidates& candidates) {
  if (problem.Single("Iota", {}) == nullptr) return;
  AddCandidate(candidates, "elements", [output = problem.output()](const Call& call) {
    LaunchForEach(call, output.shape[0], WriteIndex{call.tensor<int64_t>(0), output.strides[0]});
  });
}

}  // namespace quern::cuda
