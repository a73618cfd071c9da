#include "plugins/cpu/convolution/gemm_convolution.h"

#include <format>

namespace quern::cpu {

std::optional<sdk::Convolution> ParseFloatConvolution(const Problem& problem) {
  return problem.IsAll(QUERN_FLOAT32) ? sdk::Convolution::ParseForward(problem) : std::nullopt;
}

std::optional<sdk::Convolution> ParseGemmConvolution(const Problem& problem) {
  const std::optional<sdk::Convolution> convolution = sdk::Convolution::ParseAny(problem);
  return convolution && !convolution->transposed && problem.IsAll(QUERN_FLOAT32) ? convolution
                                                                                 : std::nullopt;
}

GemmShape ProductShape(const sdk::Convolution& convolution, int64_t taps, int64_t depth) {
  const int64_t samples = convolution.per_sample ? convolution.output.batch : 1;
  return {samples * convolution.groups, convolution.output.pixels() / samples, taps, depth,
          convolution.group_outputs()};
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

GemmConvolution::GemmConvolution(const sdk::Convolution& convolution, const Gemm& gemm)
    : convolution_(convolution),
      gemm_(gemm),
      filter_{.depth = convolution.group_inputs(),
              .depth_stride = convolution.filter.channel_stride,
              .column_stride = convolution.filter.batch_stride} {
  for (int64_t group = 0; group < ProductShape(convolution, 0, 0).groups; ++group) {
    filter_.group_offsets.push_back(
        convolution.per_sample ? convolution.FilterOffset(group, 0)
                               : convolution.FilterOffset(0, group * convolution.group_outputs()));
  }
  for (int64_t y = 0; y < convolution.window.y.taps; ++y) {
    for (int64_t x = 0; x < convolution.window.x.taps; ++x) {
      filter_.tap_offsets.push_back(convolution.TapOffset(y, x));
    }
  }
}

void GemmConvolution::Declare(Candidate& candidate, const Problem& problem,
                              const sdk::Convolution& convolution, const Gemm& gemm,
                              const Tile& tile) {
  candidate.workspace_bytes = gemm.workspace_bytes();
  if (convolution.epilogue.addend >= 0) {
    candidate.overwritable_inputs = uint64_t{1} << convolution.epilogue.addend;
  }
  PackedKernel::Declare(candidate, problem, convolution.filter_index, gemm.packed_bytes(),
                        std::format("convolution panels={} groups={} flipped={}", tile.columns,
                                    convolution.groups, convolution.flipped));
}

void GemmConvolution::PackInto(const Call& call, std::byte* packed) const {
  gemm_.Pack(call, call.tensor(convolution_.filter_index), filter_, packed);
}

void GemmConvolution::Compute(const Call& call, std::byte* packed, std::byte* workspace) const {
  const auto fill = [&](const RowBlock& rows) {
    const RowBlock block = InBatchTerms(convolution_, rows);
    const int64_t channel = block.group * convolution_.group_inputs();
    PointAtInputs(
        call.tensor(convolution_.input_index) + convolution_.input.Offset(0, 0, 0, channel), block);
    ForEachImageRow(
        convolution_.output, block, [&](int64_t row, const PixelCursor& first, int64_t count) {
          PointAtOutputs(convolution_, call, block, row, count, first.n, first.y, first.x);
        });
  };
  const auto activate = [&](const RowBlock& block, Columns columns) {
    for (int64_t row = 0; row < block.count && convolution_.hard_swish; ++row) {
      float* values = block.outputs[row] + columns.begin;
      hard_swish_({.inputs = {values},
                   .strides = {1},
                   .output = values,
                   .count = columns.end - columns.begin});
    }
  };
  gemm_.Run(call, EpilogueOperands(convolution_, call, packed, workspace), fill, activate);
}

}  // namespace quern::cpu
