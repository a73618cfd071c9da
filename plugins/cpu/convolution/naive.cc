#include "plugins/cpu/convolution/gemm_convolution.h"
#include "plugins/cpu/convolution/naive_outputs.h"

namespace quern::cpu {
namespace {

class Kernel : public sdk::Kernel {
 public:
  explicit Kernel(const sdk::Convolution& convolution) : convolution_(convolution) {}

  void Run(const Call& call) const override {
    const sdk::Convolution& c = convolution_;
    const float *input = call.tensor(c.input_index), *filter = call.tensor(c.filter_index);
    ComputeEachOutput(c, call, [&](int64_t n, int64_t y, int64_t x, int64_t channel) {
      const int64_t first_input = channel / c.group_outputs() * c.group_inputs();
      const sdk::Range y_taps = c.window.y.TapsWithin(y, 0, c.input.height);
      const sdk::Range x_taps = c.window.x.TapsWithin(x, 0, c.input.width);
      double sum = 0;
      for (int64_t ky = y_taps.begin; ky < y_taps.end; ++ky) {
        for (int64_t kx = x_taps.begin; kx < x_taps.end; ++kx) {
          const int64_t pixel = c.input.Offset(n, c.window.y.Position(y, ky),
                                               c.window.x.Position(x, kx), first_input);
          sum += Dot(c.group_inputs(), input + pixel, c.input.channel_stride,
                     filter + channel * c.filter.batch_stride + c.TapOffset(ky, kx),
                     c.filter.channel_stride);
        }
      }
      return sum;
    });
  }

 private:
  const sdk::Convolution convolution_;
};

}  // namespace

void NaiveConvolution(const Problem& problem, Candidates& candidates) {
  if (const auto convolution = ParseFloatConvolution(problem)) {
    candidates.push_back(Naive<Kernel>(*convolution));
  }
}

}  // namespace quern::cpu
