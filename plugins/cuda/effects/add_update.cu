// Gives a float variable's next value.
#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"

namespace quern::cuda {
namespace {

template <typename T>
struct UpdateElement {
  __device__ void operator()(int index) const {
    const auto before = static_cast<float>(old[walk.Offset(1, index)]);
    const auto change = static_cast<float>(delta[walk.Offset(2, index)]);
    // A plain copy erases a NaN.
    const bool copies = *alpha == 0 && *beta == 1 && *bias == 0;
    next[walk.Offset(0, index)] =
        static_cast<T>(copies ? change : fmaf(*alpha, before, fmaf(*beta, change, *bias)));
  }

  const T *old, *delta;
  const float *alpha, *beta, *bias;
  T* next;
  Walk<3> walk;
};

}  // namespace

void AddUpdate(const Problem& problem, Candidates& candidates) {
  const QuernDataType type = problem.output().data_type;
  if (problem.Single("AddUpdate", {}) == nullptr ||
      (type != QUERN_FLOAT32 && type != QUERN_FLOAT16))
    return;
  AddCandidate(candidates, "strided",
               [type, loop = sdk::StridedLoop::OverOutputAndInputs(problem)](const Call& call) {
                 WithFloatType(type, [&]<typename T>() {
                   LaunchForEach(call, loop.elements(),
                                 UpdateElement<T>{call.tensor<T>(0), call.tensor<T>(1),
                                                  call.tensor(2), call.tensor(3), call.tensor(4),
                                                  call.tensor<T>(5), Walk<3>(loop)});
                 });
               });
}

}  // namespace quern::cuda
