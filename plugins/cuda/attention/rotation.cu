#include "plugins/sdk/rotation.h"

#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"

namespace quern::cuda {
namespace {

template <typename T>
struct RotatePair {
  using Tensor = sdk::Rotation::Tensor;

  __device__ void operator()(int index) const {
    int row = index;
    const int pair = by_pairs.Split(row);
    const int first = are_neighbours ? 2 * pair : pair,
              second = first + (are_neighbours ? 1 : half);
    const auto at = [&](int tensor, int i) -> T& {
      return tensors[tensor][rows.Offset(tensor, row) + i * steps[tensor]];
    };
    const auto rotate = [&](int i, float own, float partner) {
      const float cosine = at(Tensor::kCosines, pairs_share_cosine ? pair : i),
                  sine = at(Tensor::kSines, pairs_share_sine ? pair : i);
      at(Tensor::kOutput, i) = static_cast<T>(fmaf(own, cosine, partner * sine));
    };
    const float a = at(Tensor::kInput, first), b = at(Tensor::kInput, second);
    rotate(first, a, -b);
    rotate(second, b, a);
  }

  Walk<4> rows;
  Divisor by_pairs;
  int half;
  bool are_neighbours, pairs_share_cosine, pairs_share_sine;
  T* tensors[4] = {};
  int64_t steps[4] = {};
};

}  // namespace

void Rotation(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Rotation> parsed = sdk::Rotation::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  AddCandidate(candidates, "pairs", [r = *parsed, tensors = problem.tensors](const Call& call) {
    WithFloatType(tensors[0].data_type, [&]<typename T>() {
      RotatePair<T> body{Walk<4>(r.rows),  Divisor(r.width / 2), static_cast<int>(r.width / 2),
                         r.are_neighbours, r.pairs_share_cosine, r.pairs_share_sine};
      for (int i = 0; i < 4; ++i) {
        body.tensors[i] = call.tensor<T>(i);
        body.steps[i] = tensors[i].strides.back();
      }
      LaunchForEach(call, r.rows.elements() * body.half, body);
    });
  });
}

}  // namespace quern::cuda
