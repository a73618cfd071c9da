// One filter for each channel, with the channels across the vector lanes.
#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/common/window_sweep.h"
#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

class Depthwise : public PackedKernel {
 public:
  explicit Depthwise(const sdk::Convolution& convolution) : convolution_(convolution) {}

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    const float* filter = call.tensor(convolution_.filter_index);
    const int64_t channels = convolution_.output.channels,
                  padded = RoundUp(channels, VectorLanes());
    auto* to = reinterpret_cast<float*>(packed);
    for (int64_t y = 0; y < convolution_.window.y.taps; ++y) {
      for (int64_t x = 0; x < convolution_.window.x.taps; ++x) {
        const float* tap = filter + convolution_.TapOffset(y, x);
        for (int64_t c = 0; c < padded; ++c) {
          *to++ = c < channels ? tap[c * convolution_.filter.batch_stride] : 0;
        }
      }
    }
  }

  void Compute(const Call& call, std::byte* packed, std::byte* /*workspace*/) const override {
    const sdk::Convolution& c = convolution_;
    ForEachOutputRow(call, c.output, [&](int64_t n, int64_t y, sdk::Range columns) {
      const float* addend = call.tensor(c.epilogue.addend);
      const DepthwiseRow row{call.tensor(c.input_index) + n * c.input.batch_stride,
                             reinterpret_cast<const float*>(packed), call.tensor(c.epilogue.bias),
                             addend ? addend + n * c.addend.batch_stride : nullptr,
                             call.tensor(c.output_index) + n * c.output.batch_stride};
      SweepDepthwise(c, row, y, columns);
    });
  }

  const sdk::Convolution convolution_;
};

}  // namespace

void DepthwiseConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Convolution> convolution = ParseFloatConvolution(problem);
  if (!convolution) return;
  const bool depthwise = convolution->group_inputs() == 1 && convolution->group_outputs() == 1;
  const int64_t vectors = CeilDiv(convolution->output.channels, VectorLanes());
  const int64_t taps = convolution->window.taps();
  candidates.push_back({
      .name = "depthwise",
      .unusable_reason = depthwise ? StrideObjection(*convolution) : "needs one channel a group",
      .estimated_seconds = Seconds(Product(convolution->output.pixels(), vectors, taps + 4),
                                   problem.workers, problem.workers),
      .create = sdk::Factory<Depthwise>(*convolution),
  });
  PackedKernel::Declare(candidates.back(), problem, convolution->filter_index,
                        taps * vectors * VectorLanes() * int64_t{sizeof(float)},
                        std::format("depthwise flipped={}", convolution->flipped));
}

}  // namespace quern::cpu
