// Output pixels that are a stride apart use the same taps. So each such phase is an ordinary
// convolution, multiplied straight from the input, with no products of zeros and no overlap-add.
#include <format>

#include "plugins/cpu/convolution/gemm_convolution.h"

namespace quern::cpu {
namespace {

constexpr int64_t kMaxPhases = 1024;

// The output positions first, first + stride, ... along one axis.
struct AxisPhase {
  AxisPhase(const sdk::WindowAxis& axis, int64_t first, int64_t extent)
      : first(first), count(CeilDiv(extent - first, axis.stride)) {
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      const int64_t distance = first - axis.Position(0, tap);
      if (distance % axis.stride == 0) taps.push_back({tap, distance / axis.stride});
    }
  }

  struct Tap {
    int64_t index;
    // The phase's position i reads input position i + shift.
    int64_t shift;
  };
  int64_t first, count;
  std::vector<Tap> taps;
};

struct Phase {
  AxisPhase y, x;
  Gemm gemm;
  int64_t packed_offset;
};

std::vector<Phase> SplitIntoPhases(const sdk::Convolution& c, const GemmVariant& variant) {
  std::vector<Phase> phases;
  int64_t packed_offset = 0;
  for (int64_t first_y = 0; first_y < std::min(c.window.y.stride, c.output.height); ++first_y) {
    for (int64_t first_x = 0; first_x < std::min(c.window.x.stride, c.output.width); ++first_x) {
      const AxisPhase y(c.window.y, first_y, c.output.height),
          x(c.window.x, first_x, c.output.width);
      const GemmShape shape{c.groups, c.output.batch * y.count * x.count,
                            std::ssize(y.taps) * std::ssize(x.taps), c.group_inputs(),
                            c.group_outputs()};
      phases.push_back({y, x, Gemm(shape, variant, c.workers), packed_offset});
      packed_offset += phases.back().gemm.packed_bytes();
    }
  }
  return phases;
}

class Phased : public PackedKernel {
 public:
  Phased(const sdk::Convolution& c, const GemmVariant& variant)
      : convolution_(c), phases_(SplitIntoPhases(c, variant)), zeros_(c.group_inputs()) {
    for (const Phase& phase : phases_) {
      WeightLayout& filter =
          filters_.emplace_back(WeightLayout{.depth = c.group_inputs(),
                                             .depth_stride = c.filter.batch_stride,
                                             .column_stride = c.filter.channel_stride});
      for (int64_t group = 0; group < c.groups; ++group) {
        filter.group_offsets.push_back(group * c.group_inputs() * c.filter.batch_stride);
      }
      for (const AxisPhase::Tap& y : phase.y.taps) {
        for (const AxisPhase::Tap& x : phase.x.taps) {
          filter.tap_offsets.push_back(c.TapOffset(y.index, x.index));
        }
      }
    }
  }

 private:
  void PackInto(const Call& call, std::byte* packed) const override {
    for (size_t i = 0; i < phases_.size(); ++i) {
      phases_[i].gemm.Pack(call, call.tensor(convolution_.filter_index), filters_[i],
                           packed + phases_[i].packed_offset);
    }
  }

  void Compute(const Call& call, std::byte* packed, std::byte* workspace) const override {
    for (const Phase& phase : phases_) {
      phase.gemm.Run(call,
                     EpilogueOperands(convolution_, call, packed + phase.packed_offset, workspace),
                     [&](const RowBlock& block) { PointAtRows(call, phase, block); });
    }
  }

  void PointAtRows(const Call& call, const Phase& phase, const RowBlock& block) const {
    const sdk::Convolution& c = convolution_;
    const float* input = call.tensor(c.input_index) + block.group * c.group_inputs();
    ForEachImageRow(
        phase.y.count, phase.x.count, block,
        [&](int64_t row, const PixelCursor& first, int64_t count) {
          const float** pointers = block.inputs + row;
          for (const AxisPhase::Tap& y : phase.y.taps) {
            for (const AxisPhase::Tap& x : phase.x.taps) {
              PointAlongRow(c.input, input, first.n, first.y + y.shift, first.x + x.shift, 1,
                            zeros_.data(), std::span(pointers, count));
              pointers += block.count;
            }
          }
          PointAtOutputs(c, call, call.tensor(c.output_index), block, row, count, first.n,
                         phase.y.first + first.y * c.window.y.stride,
                         phase.x.first + first.x * c.window.x.stride, c.window.x.stride);
        });
  }

  const sdk::Convolution convolution_;
  const std::vector<Phase> phases_;
  std::vector<WeightLayout> filters_;
  const std::vector<float> zeros_;
};

}  // namespace

void PhasedDeconvolution(const Problem& problem, Candidates& candidates) {
  const auto convolution = sdk::Convolution::ParseBackwardData(problem);
  if (!convolution || !problem.IsAll(QUERN_FLOAT32)) return;
  const auto& [y, x] = convolution->window;
  for (const GemmVariant& variant : VariantsFor(problem, *convolution)) {
    Candidate& candidate = candidates.emplace_back(Candidate{
        .name = variant.Name("phased"),
        .unusable_reason = y.stride * x.stride > kMaxPhases ? "needs a smaller stride"
                                                            : StrideObjection(*convolution),
        .create = sdk::Factory<Phased>(*convolution, variant)});
    if (!candidate.unusable_reason.empty()) continue;
    const std::vector<Phase> phases = SplitIntoPhases(*convolution, variant);
    for (const Phase& phase : phases) {
      const auto taps = static_cast<double>(phase.y.taps.size() * phase.x.taps.size());
      candidate.estimated_seconds += phase.gemm.EstimateSeconds(2 + 2 * taps);
      candidate.workspace_bytes = std::max(candidate.workspace_bytes, phase.gemm.workspace_bytes());
    }
    candidate.attributes = phases.back().gemm.attributes();
    PackedKernel::Declare(
        candidate, problem, convolution->filter_index,
        phases.back().packed_offset + phases.back().gemm.packed_bytes(),
        std::format("phases={},{} {} groups={} flipped={} y={},{},{} x={},{},{}",
                    phases.back().y.first, phases.back().x.first, phases.back().gemm.Packing(),
                    convolution->groups, convolution->flipped, y.stride, y.dilation, y.pad_begin,
                    x.stride, x.dilation, x.pad_begin));
  }
}

}  // namespace quern::cpu
