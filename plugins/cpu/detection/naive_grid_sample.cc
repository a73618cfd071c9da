#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"
#include "plugins/cpu/detection/grid_sampling.h"

namespace quern::cpu {
namespace {

class GridSampleKernel : public sdk::Kernel {
 public:
  explicit GridSampleKernel(const Problem& problem)
      : input_(problem.tensors[0]),
        values_(input_),
        grid_(problem.tensors[1]),
        axes_(input_.rank() - 2),
        points_(problem.output().elements() / input_.shape[0] / input_.shape[1]),
        sampling_(problem.operations[0]) {}

  void Run(const Call& call) const override {
    call.ParallelFor(input_.shape[0] * points_, [&](int64_t point, int64_t) {
      const int64_t n = point / points_, channels = input_.shape[1];
      std::array<GridSampling::Taps, QUERN_MAX_RANK> taps;
      // The grid lists the innermost axis first.
      for (int64_t i = 0; i < axes_; ++i) {
        taps[i] =
            sampling_.FindTaps(static_cast<float>(grid_.Real(call.tensor(1), point * axes_ + i)),
                               input_.shape[input_.rank() - 1 - i]);
      }
      for (int64_t c = 0; c < channels; ++c) {
        values_.StoreReal(call.tensor(2), (n * channels + c) * points_ + point % points_,
                          Blend(call.tensor(0), std::span(taps).first(axes_),
                                n * input_.strides[0] + c * input_.strides[1]));
      }
    });
  }

 private:
  double Blend(const void* input, std::span<const GridSampling::Taps> axes, int64_t offset) const {
    if (axes.empty()) return values_.Real(input, offset);
    const int64_t stride = input_.strides[axes.size() + 1];
    double sum = 0;
    for (const auto& [pixel, weight] : axes[0]) {
      if (weight != 0) sum += weight * Blend(input, axes.subspan(1), offset + pixel * stride);
    }
    return sum;
  }

  const sdk::Tensor input_;
  const Codec values_, grid_;
  const int64_t axes_, points_;
  const GridSampling sampling_;
};

}  // namespace

void NaiveGridSample(const Problem& problem, Candidates& candidates) {
  if (GridSampling::Describes(problem))
    AddDenseNaive<GridSampleKernel>(problem, candidates, /*first_dense=*/1);
}

}  // namespace quern::cpu
