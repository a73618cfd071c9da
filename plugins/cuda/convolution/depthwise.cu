// One input channel for each output channel, with neighbouring threads on neighbouring channels.
#include "plugins/cuda/convolution/arranged_filter.h"
#include "plugins/cuda/convolution/ending.cuh"

namespace quern::cuda {
namespace {

template <typename T, int kLanes>
struct ConvolvePack {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    Floats<kLanes> sums{};
    for (int ky = 0; ky < rows.taps; ++ky) {
      const int y = rows.Source(at.y, ky);
      for (int kx = 0; kx < columns.taps && rows.Covers(y); ++kx) {
        const int x = columns.Source(at.x, kx);
        if (!columns.Covers(x)) continue;
        const Floats<kLanes> pixel = Load<kLanes>(input + strides.Offset({at.n, y, x, at.channel}));
        const Floats<kLanes> weights =
            Load<kLanes>(filter + (ky * columns.taps + kx) * channels + at.channel);
        for (int i = 0; i < kLanes; ++i) sums[i] = fmaf(pixel[i], weights[i], sums[i]);
      }
    }
    finisher.template Finish<kLanes>(at, sums);
  }

  const T *input, *filter;
  Strides strides;
  Slide rows, columns;
  int channels;
  ImageWalk walk;
  Finisher<T> finisher;
};

}  // namespace

void DepthwiseConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> parsed = sdk::Convolution::ParseForward(problem);
  if (!parsed || !IsAllFloat(problem) || parsed->group_inputs() != 1 ||
      parsed->group_outputs() != 1)
    return;
  const sdk::Convolution& c = *parsed;
  const ArrangedFilter filter(problem, c, ArrangedFilter::Order::kTapsFirst);
  const Ending ending(problem, c);
  const bool packed = ending.packed && HasWholePacks(c.input, problem.tensors[c.input_index]);
  const auto run = [=](const Call& call) {
    WithFloatPacks(ending.type, packed, [&]<typename T, int kLanes>() {
      const ImageWalk walk(c.output, kLanes);
      LaunchForEach(
          call, walk.count(),
          ConvolvePack<T, kLanes>{
              call.tensor<T>(c.input_index), static_cast<const T*>(filter.Get(call)),
              Strides(c.input), Slide(c.window.y, c.input.height), Slide(c.window.x, c.input.width),
              static_cast<int>(c.output.channels), walk, Finisher<T>(ending, call)});
    });
  };
  Candidate& candidate = AddCandidate(candidates, "depthwise", run, filter.Packer());
  filter.Declare(candidate);
  // Ahead of cuDNN, which needs a second pass for most endings.
  candidate.estimated_seconds = 0.9 * LeastSeconds(problem, Operations(c), kTensorCoreRate);
}

}  // namespace quern::cuda
