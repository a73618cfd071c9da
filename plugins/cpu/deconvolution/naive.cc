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
      const float* weights =
          filter + c.filter.Offset(first_input, 0, 0, channel % c.group_outputs());
      double sum = 0;
      for (int64_t ky = 0; ky < c.window.y.taps; ++ky) {
        const int64_t input_y = c.window.y.StepReading(y, ky, c.input.height);
        for (int64_t kx = 0; kx < c.window.x.taps && input_y >= 0; ++kx) {
          const int64_t input_x = c.window.x.StepReading(x, kx, c.input.width);
          if (input_x < 0) continue;
          sum += Dot(c.group_inputs(), input + c.input.Offset(n, input_y, input_x, first_input),
                     c.input.channel_stride, weights + c.TapOffset(ky, kx), c.filter.batch_stride);
        }
      }
      return sum;
    });
  }

 private:
  const sdk::Convolution convolution_;
};

}  // namespace

void NaiveDeconvolution(const Problem& problem, Candidates& candidates) {
  const auto convolution = sdk::Convolution::ParseBackwardData(problem);
  if (convolution && problem.IsAll(QUERN_FLOAT32))
    candidates.push_back(Naive<Kernel>(*convolution));
}

}  // namespace quern::cpu
