// Every kind of convolution in every type, one output element at a time.
#include "plugins/cpu/common/dot.h"
#include "plugins/cpu/convolution/integer_epilogue.h"

namespace quern::cpu {
namespace {

class NaiveConvolutionKernel : public sdk::Kernel {
 public:
  NaiveConvolutionKernel(const Problem& problem, const Layer& c)
      : layer_(c),
        input_(problem.tensors[c.input_index]),
        filter_(problem.tensors[c.filter_index]),
        output_(problem.output()) {
    if (!problem.tensors[c.input_index].is_float()) integer_epilogue_.emplace(problem, c);
  }

  void Run(const Call& call) const override {
    const sdk::Image& output = layer_.output;
    // Small tasks let a request interrupt the tuner's check soon.
    call.ParallelFor(output.batch * output.channels * output.height, [&](int64_t task, int64_t) {
      const int64_t y = task % output.height, plane = task / output.height;
      const int64_t n = plane / output.channels, channel = plane % output.channels;
      for (int64_t x = 0; x < output.width && !call.IsAbandoned(); ++x)
        Store(call, n, y, x, channel, Sum(call, n, y, x, channel));
    });
  }

 private:
  double Sum(const Call& call, int64_t n, int64_t y, int64_t x, int64_t channel) const {
    const int64_t first_input = channel / layer_.group_outputs() * layer_.group_inputs();
    const int64_t weights = layer_.FilterOffset(n, channel);
    // In NCHW4, each lane's channels are evenly spaced.
    const int64_t lanes = layer_.input.blocked ? 4 : 1;
    double sum = 0;
    for (int64_t ky = 0; ky < layer_.window.y.taps; ++ky) {
      const int64_t input_y = layer_.InputPosition(layer_.window.y, y, ky, layer_.input.height);
      for (int64_t kx = 0; kx < layer_.window.x.taps && input_y >= 0; ++kx) {
        const int64_t input_x = layer_.InputPosition(layer_.window.x, x, kx, layer_.input.width);
        for (int64_t lane = 0; lane < lanes && input_x >= 0; ++lane) {
          const int64_t pixel = layer_.input.Offset(n, input_y, input_x) +
                                layer_.input.ChannelOffset(first_input + lane);
          const int64_t tap = weights + layer_.TapOffset(ky, kx) + layer_.FilterDepthOffset(lane);
          sum += Dot(
              layer_.group_inputs() / lanes,
              {input_, call.tensor(layer_.input_index), pixel, layer_.input.channel_stride},
              {filter_, call.tensor(layer_.filter_index), tap, layer_.FilterDepthOffset(lanes)});
        }
      }
    }
    return sum;
  }

  void Store(const Call& call, int64_t n, int64_t y, int64_t x, int64_t channel,
             double value) const {
    if (integer_epilogue_) {
      if (integer_epilogue_->HasPlainBias())
        value += call.tensor<int32_t>(layer_.epilogue.bias)[channel];
      auto sum = static_cast<int32_t>(static_cast<int64_t>(value));
      return integer_epilogue_->Store(call,
                                      (n * layer_.output.height + y) * layer_.output.width + x, 1,
                                      {channel, channel + 1}, &sum, 0);
    }
    if (const void* bias = call.tensor(layer_.epilogue.bias))
      value += output_.Real(bias, layer_.bias.Offset(n, y, x, channel));
    if (const void* addend = call.tensor(layer_.epilogue.addend)) {
      value += output_.Real(addend, layer_.addend.Offset(n, y, x, channel));
    }
    if (!layer_.tail.empty()) {
      auto sum = static_cast<float>(layer_.epilogue.clamp(value));
      const int64_t pixel = (n * layer_.output.height + y) * layer_.output.width + x;
      return layer_.tail.Apply(
          call, {pixel, pixel + 1}, {channel, channel + 1}, Rows::Of(&sum),
          Rows::Of(call.tensor(layer_.output_index) + layer_.output.Offset(n, y, x, channel)));
    }
    if (layer_.hard_swish) value = sdk::HardSwish(value);
    output_.StoreReal(call.tensor(layer_.output_index), layer_.output.Offset(n, y, x, channel),
                      layer_.epilogue.clamp(value));
  }

  const Layer layer_;
  const Codec input_, filter_, output_;
  std::optional<IntegerEpilogue> integer_epilogue_;
};

}  // namespace

void NaiveConvolution(const Problem& problem, Candidates& candidates) {
  if (const std::optional<Layer> layer = ParseLayer(problem))
    candidates.push_back(Naive<NaiveConvolutionKernel>(problem, *layer));
}

}  // namespace quern::cpu
