#include "plugins/cpu/convolution/gemm_convolution.h"

#include <bit>
#include <cmath>
#include <format>

#include "plugins/cpu/common/magnitudes.h"

namespace quern::cpu {

GemmShape ProductShape(const sdk::Convolution& convolution, int64_t taps, int64_t depth) {
  const int64_t samples = convolution.per_sample ? convolution.output.batch : 1;
  return {samples * convolution.groups,
          convolution.output.pixels() / samples,
          taps,
          depth,
          convolution.group_outputs(),
          0,
          convolution.groups > 1};
}

std::vector<GemmVariant> VariantsFor(const Problem& problem, const sdk::Convolution& convolution) {
  const int64_t columns = convolution.group_outputs();
  std::vector<GemmVariant> variants = GemmVariant::For(columns);
  if (convolution.per_sample || !problem.tensors[convolution.filter_index].constant)
    return variants;
  const int64_t taps = convolution.transposed ? 1 : convolution.window.taps();
  std::ranges::copy(GemmVariant::RoundingFor(taps * convolution.group_inputs(), columns),
                    std::back_inserter(variants));
  return variants;
}

GemmConvolution::GemmConvolution(const Layer& convolution, const Gemm& gemm)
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

void GemmConvolution::Declare(Candidate& candidate, const Problem& problem, const Layer& layer,
                              Method method) {
  candidate.attributes = method.gemm.attributes();
  candidate.estimated_seconds = method.estimated_seconds;
  candidate.workspace_bytes = method.gemm.workspace_bytes();
  candidate.overwritable_inputs = layer.OverwritableInputs();
  candidate.create = std::move(method.create);
  PackedKernel::Declare(candidate, problem, layer.filter_index, method.gemm.packed_bytes(),
                        std::format("convolution {} groups={}x{} flipped={}", method.gemm.Packing(),
                                    layer.groups, layer.merged_groups, layer.flipped));
}

void GemmConvolution::PackInto(const Call& call, std::byte* packed) const {
  const Layer& c = convolution_;
  const float* filter = call.tensor(c.filter_index);
  if (c.merged_groups == 1) return gemm_.Pack(call, filter, filter_, packed);
  gemm_.PackWords(call, packed, [&](int64_t group, int64_t column, int64_t tap, int64_t k) {
    return std::bit_cast<uint32_t>(
        c.Weight(filter + filter_.tap_offsets[tap], group * c.group_outputs() + column, k));
  });
}

void GemmConvolution::Point(const Call& call, const float* input, float* output,
                            const RowBlock& rows) const {
  const RowBlock block = InBatchTerms(convolution_, rows);
  const int64_t channel = block.group * convolution_.group_inputs();
  PointAtInputs(call, input + convolution_.input.Offset(0, 0, 0, channel), block);
  ForEachImageRow(
      convolution_.output, block, [&](int64_t row, const PixelCursor& first, int64_t count) {
        PointAtOutputs(convolution_, call, output, block, row, count, first.n, first.y, first.x);
      });
}

// Merged groups meet each other's inputs with weights of zero, which give NaN for an input that is
// not finite. So an output that is NaN is summed again from its own group alone.
void GemmConvolution::SeparateGroups(const Gemm::Operands& operands, const RowBlock& block,
                                     sdk::Range columns) const {
  const Layer& layer = convolution_;
  for (int64_t row = 0; row < block.count; ++row) {
    float* outputs = block.outputs[row];
    if (!std::isnan(LargestMagnitude({outputs + columns.begin, outputs + columns.end}))) continue;
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      if (!std::isnan(outputs[column])) continue;
      const sdk::Range own = layer.OwnInputs(column);
      double sum = operands.has_addends ? block.addends[row][column] : 0;
      if (operands.bias != nullptr)
        sum += operands.bias[block.group * operands.bias_group_stride + column];
      for (int64_t tap = 0; tap < layer.window.taps(); ++tap) {
        const float* inputs = block.inputs[tap * block.count + row];
        for (int64_t k = own.begin; k < own.end; ++k)
          sum +=
              double{inputs[k]} * gemm_.PackedWeight(operands.packed, block.group, column, tap, k);
      }
      outputs[column] = operands.clamp(static_cast<float>(sum));
    }
  }
}

void GemmConvolution::Finish(const Call& call, const RowBlock& rows, sdk::Range columns) const {
  if (convolution_.tail.empty()) return;
  const RowBlock block = InBatchTerms(convolution_, rows);
  const int64_t channel = block.group * convolution_.group_outputs();
  convolution_.tail.Apply(call, block.begin, std::span(block.outputs, block.count), columns.begin,
                          {channel + columns.begin, channel + columns.end});
}

void GemmConvolution::Compute(const Call& call, std::byte* packed, std::byte* workspace) const {
  const Gemm::Operands operands = EpilogueOperands(convolution_, call, packed, workspace);
  gemm_.Run(
      call, operands,
      [&](const RowBlock& block) {
        Point(call, call.tensor(convolution_.input_index), call.tensor(convolution_.output_index),
              block);
      },
      [&](const RowBlock& block, sdk::Range columns) {
        if (convolution_.merged_groups > 1) SeparateGroups(operands, block, columns);
        Finish(call, block, columns);
      });
}

void GemmConvolution::RunAlone(const Call& call, const std::byte* packed, std::byte* workspace,
                               const float* input, float* output, sdk::Range pixels) const {
  gemm_.RunAlone(
      pixels, convolution_.output.channels, EpilogueOperands(convolution_, call, packed, workspace),
      [&](const RowBlock& block) { Point(call, input, output, block); },
      [&](const RowBlock& block, sdk::Range columns) { Finish(call, block, columns); });
}

}  // namespace quern::cpu
