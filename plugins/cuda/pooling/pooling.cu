#include "plugins/cuda/common/floats.cuh"
#include "plugins/cuda/common/indexing.h"
#include "plugins/sdk/extremes.h"

namespace quern::cuda {
namespace {

template <typename T, int kLanes>
struct PoolPack {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    const bool largest = p.mode == sdk::Pooling::Mode::kMax;
    const sdk::Range y_taps = p.window.y.TapsWithin(at.y, 0, p.input.height);
    const sdk::Range x_taps = p.window.x.TapsWithin(at.x, 0, p.input.width);
    Floats<kLanes> totals;
    for (float& total : totals) total = largest ? -INFINITY : 0;
    for (int64_t ky = y_taps.begin; ky < y_taps.end; ++ky) {
      for (int64_t kx = x_taps.begin; kx < x_taps.end; ++kx) {
        const Floats<kLanes> values =
            Load<kLanes>(input + p.input.Offset(at.n, p.window.y.Position(at.y, ky),
                                                p.window.x.Position(at.x, kx), at.channel));
        for (int i = 0; i < kLanes; ++i)
          totals[i] = largest ? sdk::Greater(totals[i], values[i]) : totals[i] + values[i];
      }
    }
    if (!largest) {
      const auto count = static_cast<float>(p.Divisor(p.window.y, at.y, p.input.height) *
                                            p.Divisor(p.window.x, at.x, p.input.width));
      for (float& total : totals) total /= count;
    }
    Store<kLanes>(totals, output + p.output.Offset(at.n, at.y, at.x, at.channel));
  }

  const T* input;
  T* output;
  sdk::Pooling p;
  ImageWalk walk;
};

}  // namespace

void Pooling(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Pooling> parsed = sdk::Pooling::Parse(problem);
  if (!parsed || !IsAllFloat(problem)) return;
  const bool packed = HasWholePacks(parsed->input, problem.tensors[0]) &&
                      HasWholePacks(parsed->output, problem.output());
  AddCandidate(candidates, "windows",
               [p = *parsed, packed, type = problem.output().data_type](const Call& call) {
                 WithFloatPacks(type, packed, [&]<typename T, int kLanes>() {
                   const ImageWalk walk(p.output, kLanes);
                   LaunchForEach(
                       call, walk.count(),
                       PoolPack<T, kLanes>{call.tensor<T>(0), call.tensor<T>(1), p, walk});
                 });
               });
}

}  // namespace quern::cuda
