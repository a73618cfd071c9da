#include "plugins/cpu/convolution/depthwise.h"

#include <format>

#include "plugins/cpu/common/cost.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/sdk/subnormals.h"

namespace quern::cpu {

int64_t Depthwise::PackedBytes(const Layer& layer) {
  return layer.window.taps() * layer.group_inputs() *
         RoundUp(layer.output.channels, VectorLanes()) * int64_t{sizeof(float)};
}

double Depthwise::Cycles(const Layer& layer) {
  return Product(
      layer.output.pixels(), CeilDiv(layer.output.channels, VectorLanes()),
      Product(layer.window.taps(), layer.group_inputs(), layer.group_inputs() > 1 ? 0.65 : 1) + 4);
}

void Depthwise::PackInto(const Call& call, std::byte* packed) const {
  const float* filter = call.tensor(layer_.filter_index);
  const int64_t channels = layer_.output.channels, padded = RoundUp(channels, VectorLanes());
  auto* to = reinterpret_cast<float*>(packed);
  for (int64_t y = 0; y < layer_.window.y.taps; ++y) {
    for (int64_t x = 0; x < layer_.window.x.taps; ++x) {
      for (int64_t input = 0; input < layer_.group_inputs(); ++input) {
        const float* tap = filter + layer_.TapOffset(y, x) + layer_.FilterDepthOffset(input);
        for (int64_t c = 0; c < padded; ++c)
          *to++ = c < channels ? tap[c * layer_.filter.batch_stride] : 0;
      }
    }
  }
}

void Depthwise::RunRow(const Call& call, const std::byte* packed, WindowInput input, float* output,
                       int64_t n, int64_t y, sdk::Range columns) const {
  const Layer& c = layer_;
  const float* addend = call.tensor(c.epilogue.addend);
  const DepthwiseOperands operands{reinterpret_cast<const float*>(packed),
                                   call.tensor(c.epilogue.bias),
                                   addend ? addend + n * c.addend.batch_stride : nullptr};
  const sdk::FlushSubnormals flush;
  SweepDepthwise(c, operands, input, output, y, columns);
  if (c.tail.empty()) return;
  const int64_t first = (n * c.output.height + y) * c.output.width;
  const Rows pixels = Rows::Of(output, c.output.pixel_stride).At(columns.begin, 0);
  c.tail.Apply(call, {first + columns.begin, first + columns.end}, {0, c.output.channels}, pixels,
               pixels);
}

void Depthwise::Compute(const Call& call, std::byte* packed, std::byte* /*workspace*/) const {
  const Layer& c = layer_;
  ForEachOutputRow(call, c.output, [&](int64_t n, int64_t y, sdk::Range columns) {
    RunRow(call, packed, {call.tensor(c.input_index) + n * c.input.batch_stride},
           call.tensor(c.output_index) + c.output.Offset(n, y, 0), n, y, columns);
  });
}

void DepthwiseConvolution(const Problem& problem, Candidates& candidates) {
  const std::optional<Layer> layer = ParseFloatLayer(problem);
  if (!layer || layer->per_sample) return;
  const int64_t group = layer->group_inputs();
  const bool has_narrow_groups = layer->groups > 1 && group == layer->group_outputs() &&
                                 group >= 4 && VectorLanes() % group == 0;
  candidates.push_back({
      .name = has_narrow_groups ? "narrow_groups" : "depthwise",
      .unusable_reason = has_narrow_groups || Depthwise::Takes(*layer)
                             ? StrideObjection(*layer)
                             : "needs one channel a group",
      .estimated_seconds = Seconds(Depthwise::Cycles(*layer), problem.workers, problem.workers),
      .create = sdk::Factory<Depthwise>(*layer),
  });
  PackedKernel::Declare(candidates.back(), problem, layer->filter_index,
                        Depthwise::PackedBytes(*layer),
                        std::format("depthwise flipped={}", layer->flipped));
}

}  // namespace quern::cpu
