#include "plugins/cpu/convolution/layer.h"

namespace quern::cpu {
namespace {

PixelChain HardSwishAfter(Problem problem) {
  const auto output = static_cast<uint32_t>(problem.input_count),
             sums = static_cast<uint32_t>(problem.tensors.size());
  problem.tensors.push_back(problem.output());
  problem.operations[0].outputs = {sums};
  problem.operations.push_back({"Elemwise",
                                1,
                                {{"mode", "H_SWISH"}, {"parameters", std::vector<double>()}},
                                {sums},
                                {output}});
  return *PixelChain::ParseTail(problem, 1, 2, 1);
}

}  // namespace

Layer Layer::WithGroupsMerged(int64_t columns) const {
  Layer merged = *this;
  for (int64_t count = 2; count * group_outputs() <= columns; ++count) {
    if (groups % count == 0) merged.merged_groups = count;
  }
  merged.groups /= merged.merged_groups;
  return merged;
}

sdk::Range Layer::OwnInputs(int64_t channel) const {
  const int64_t own = channel % group_outputs() / (group_outputs() / merged_groups);
  return {own * filter.channels, (own + 1) * filter.channels};
}

float Layer::Weight(const float* tap, int64_t channel, int64_t input) const {
  const auto [begin, end] = OwnInputs(channel);
  if (input < begin || input >= end) return 0;
  return tap[FilterOffset(0, channel) + FilterDepthOffset(input - begin)];
}

std::optional<Layer> ParseLayerAt(const Problem& problem, size_t begin, size_t end) {
  const std::optional<sdk::Convolution> convolution = sdk::Convolution::ParseAt(problem, begin);
  if (!convolution) return {};
  std::optional<PixelChain> tail =
      PixelChain::ParseTail(problem, convolution->epilogue.end, end, 1);
  if (!tail) return {};
  return Layer{*convolution, *std::move(tail)};
}

std::optional<Layer> ParseLayer(const Problem& problem) {
  if (problem.operations[0].name == "Convolution")
    return ParseLayerAt(problem, 0, problem.operations.size());
  const std::optional<sdk::Convolution> convolution = sdk::Convolution::ParseAny(problem);
  return convolution ? std::optional(Layer{*convolution}) : std::nullopt;
}

std::optional<Layer> ParseFloatLayer(const Problem& problem) {
  std::optional<Layer> layer = problem.IsAll(QUERN_FLOAT32) ? ParseLayer(problem) : std::nullopt;
  if (!layer || layer->transposed) return {};
  if (layer->hard_swish) layer->tail = HardSwishAfter(problem);
  return layer;
}

std::string StrideObjection(const sdk::Convolution& convolution, bool gathers_input) {
  constexpr int64_t kFewChannels = 4;
  const bool gathered = gathers_input && convolution.input.channels <= kFewChannels;
  if (!convolution.input.IsChannelsLast() && !gathered) return "needs a channels-last input";
  if (!convolution.output.IsChannelsLast()) return "needs a channels-last output";
  if (convolution.epilogue.addend >= 0 && !convolution.addend.IsChannelsLast()) {
    return "needs a channels-last residual";
  }
  if (convolution.epilogue.bias >= 0 && !convolution.HasBiasPerChannel())
    return "needs one bias for each channel";
  return "";
}

std::string StrideObjection(const Layer& layer, bool gathers_input) {
  if (!layer.tail.HasContiguousChannels()) return "needs channels-last operands";
  return StrideObjection(static_cast<const sdk::Convolution&>(layer), gathers_input);
}

bool HasWholePlanes(const sdk::Image& image) {
  return (image.width == 1 || image.pixel_stride == 1) &&
         (image.height == 1 || image.row_stride == image.width);
}

sdk::Image InScratch(sdk::Image image) {
  image.channel_stride = 1;
  image.pixel_stride = image.channels;
  image.row_stride = image.width * image.pixel_stride;
  image.batch_stride = 0;
  return image;
}

}  // namespace quern::cpu
