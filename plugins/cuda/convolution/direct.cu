// Every kind of convolution with any strides, one output element to a thread.
#include "plugins/cuda/convolution/ending.cuh"
#include "plugins/sdk/requantization.h"

namespace quern::cuda {
namespace {

template <typename Sum, typename T>
__device__ Sum Convolve(const sdk::Convolution& c, const T* input, const T* filter,
                        const Position& at) {
  const int64_t depth = c.group_inputs(), first_input = at.channel / c.group_outputs() * depth;
  filter += c.FilterOffset(at.n, at.channel);
  Sum sum = 0;
  for (int64_t ky = 0; ky < c.window.y.taps; ++ky) {
    const int64_t y = c.InputPosition(c.window.y, at.y, ky, c.input.height);
    for (int64_t kx = 0; kx < c.window.x.taps && y >= 0; ++kx) {
      const int64_t x = c.InputPosition(c.window.x, at.x, kx, c.input.width);
      if (x < 0) continue;
      const T *pixel = input + c.input.Offset(at.n, y, x), *tap = filter + c.TapOffset(ky, kx);
      for (int64_t i = 0; i < depth; ++i) {
        sum += static_cast<Sum>(pixel[c.input.ChannelOffset(first_input + i)]) *
               static_cast<Sum>(tap[c.FilterDepthOffset(i)]);
      }
    }
  }
  return sum;
}

template <typename T>
struct ConvolveFloats {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    finisher.template Finish<1>(at, {Convolve<float>(c, input, filter, at)});
  }

  sdk::Convolution c;
  const T *input, *filter;
  ImageWalk walk;
  Finisher<T> finisher;
};

struct ConvolveBytes {
  __device__ void operator()(int index) const {
    const Position at = walk.At(index);
    const auto offset = [&](const sdk::Image& image) {
      return image.Offset(at.n, at.y, at.x) + image.ChannelOffset(at.channel);
    };
    // The sum wraps, as dp4a's does.
    const auto sum = static_cast<int32_t>(Convolve<int64_t>(c, input, filter, at));
    output[offset(c.output)] = requantize(sum, bias != nullptr ? bias[offset(c.bias)] : 0,
                                          z != nullptr ? z[offset(c.addend)] : int8_t{0});
  }

  sdk::Convolution c;
  const int8_t *input, *filter;
  const int32_t* bias;
  const int8_t* z;
  int8_t* output;
  ImageWalk walk;
  sdk::Requantization requantize;
};

}  // namespace

void DirectConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> parsed = sdk::Convolution::ParseAny(problem);
  if (!parsed) return;
  const sdk::Convolution& c = *parsed;
  const ImageWalk walk(c.output);
  if (IsAllFloat(problem)) {
    AddReference(candidates, [c, walk, ending = Ending(problem, c)](const Call& call) {
      WithFloatType(ending.type, [&]<typename T>() {
        LaunchForEach(
            call, walk.count(),
            ConvolveFloats<T>{c, call.tensor<T>(c.input_index), call.tensor<T>(c.filter_index),
                              walk, Finisher<T>(ending, call)});
      });
    });
  } else if (c.per_sample && c.input.blocked) {
    AddReference(
        candidates, [c, walk, requantize = sdk::Requantization(problem, c)](const Call& call) {
          LaunchForEach(call, walk.count(),
                        ConvolveBytes{c, call.tensor<int8_t>(c.input_index),
                                      call.tensor<int8_t>(c.filter_index),
                                      call.tensor<int32_t>(c.epilogue.bias),
                                      call.tensor<int8_t>(c.epilogue.addend),
                                      call.tensor<int8_t>(c.output_index), walk, requantize});
        });
  }
}

}  // namespace quern::cuda
