// A bin's samples form a grid, so its weights are those of its rows times those of its columns.
#include "plugins/cpu/common/scratch.h"
#include "plugins/cpu/detection/roi_sampling.h"
#include "plugins/cpu/detection/stencils.h"

namespace quern::cpu {
namespace {

class VectorRoiAlignKernel : public sdk::Kernel {
 public:
  explicit VectorRoiAlignKernel(const Problem& problem)
      : sampling_(problem),
        input_(problem.tensors[0], problem.output().elements() * 4),
        input_shape_(problem.tensors[0].shape),
        output_shape_(problem.output().shape),
        largest_(problem.operations[0].Text("mode") == "MAX"),
        image_(scratch_.Add<float>(input_.workspace_floats())),
        rois_(scratch_.Add<RoiSampling::Roi>(output_shape_[0])),
        taps_(scratch_.Add<StencilTap>(problem.workers * kTapsPerWorker)),
        bins_(scratch_.Add<Bin>(problem.workers * (output_shape_[2] + output_shape_[3]))) {}

  int64_t workspace_bytes() const { return scratch_.bytes(); }

  void Run(const Call& call) const override {
    RoiSampling::Roi* rois = rois_.In(call.workspace());
    for (int64_t box = 0; box < output_shape_[0]; ++box) rois[box] = sampling_.Read(call, box);
    const float* input = input_.Prepare(call, call.tensor(0), image_.In(call.workspace()));
    const int64_t channels = output_shape_[1], height = output_shape_[2], width = output_shape_[3],
                  plane = height * width;
    call.ParallelFor(output_shape_[0], [&](int64_t box, int64_t worker) {
      Bin *const rows = bins_.In(call.workspace()) + worker * (height + width), *const columns =
                                                                                    rows + height;
      StencilTap* taps = taps_.In(call.workspace()) + worker * kTapsPerWorker;
      FindBins(rois[box].columns, 3, columns, FindBins(rois[box].rows, 2, rows, taps));
      Stencil stencils[kMostStencils];
      for (int64_t first = 0; first < plane; first += kMostStencils) {
        const int64_t count = std::min(kMostStencils, plane - first);
        for (int64_t i = 0; i < count; ++i) {
          const Bin &row = rows[(first + i) / width], &column = columns[(first + i) % width];
          stencils[i] = {row.taps, column.taps,
                         largest_ && row.is_whole && column.is_whole ? -INFINITY : 0};
        }
        ApplyStencils({input + rois[box].image * input_.strides()[0], channels, input_.strides()[1],
                       std::span(stencils, count), largest_,
                       call.tensor(3) + box * channels * plane + first, plane});
      }
    });
  }

 private:
  // A sample has two taps, and a box two sides.
  static constexpr int64_t kTapsPerWorker = 4 * RoiSampling::kMostSamples;

  // Along one axis.
  struct Bin {
    std::span<const StencilTap> taps;
    // Whether it has samples, and no tap was left out for having no weight. Such a tap would count
    // as 0 in a maximum.
    bool is_whole;
  };

  // Returns the end of the taps.
  StencilTap* FindBins(const RoiSampling::Side& side, int64_t axis, Bin* bins,
                       StencilTap* taps) const {
    const double share = largest_ || side.count == 0 ? 1 : 1 / static_cast<double>(side.count);
    for (int64_t bin = 0; bin < output_shape_[axis]; ++bin) {
      StencilTap* const first = taps;
      for (int64_t sample = 0; sample < side.count; ++sample) {
        const auto [pixels, weights] = side.At(bin, sample, input_shape_[axis]);
        for (int i = 0; i < 2; ++i) {
          if (weights[i] == 0) continue;
          const int64_t offset = pixels[i] * input_.strides()[axis];
          const auto weight = static_cast<float>(weights[i] * share);
          // Neighbouring samples often share pixels, which an average need read only once.
          StencilTap* same = largest_ ? taps
                                      : std::ranges::find(taps - std::min(taps - first, 2L), taps,
                                                          offset, &StencilTap::offset);
          if (same == taps) *taps++ = {offset, 0};
          same->weight += weight;
        }
      }
      bins[bin] = {{first, taps}, side.count > 0 && taps - first == 2 * side.count};
    }
    return taps;
  }

  const RoiSampling sampling_;
  const StencilInput input_;
  const Dims input_shape_, output_shape_;
  const bool largest_;
  ScratchLayout scratch_;
  const Region<float> image_;
  const Region<RoiSampling::Roi> rois_;
  const Region<StencilTap> taps_;
  const Region<Bin> bins_;
};

}  // namespace

void VectorRoiAlign(const Problem& problem, Candidates& candidates) {
  if (!RoiSampling::Describes(problem) || problem.output().data_type != QUERN_FLOAT32) return;
  const VectorRoiAlignKernel kernel(problem);
  const bool dense = std::ranges::all_of(std::span(problem.tensors).subspan(1), IsDense);
  candidates.push_back({.name = "vector",
                        .unusable_reason = dense ? "" : "needs dense boxes and a dense output",
                        .workspace_bytes = kernel.workspace_bytes(),
                        .create = sdk::Factory<VectorRoiAlignKernel>(kernel)});
}

}  // namespace quern::cpu
