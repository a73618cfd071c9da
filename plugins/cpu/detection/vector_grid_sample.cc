#include "plugins/cpu/detection/grid_sampling.h"
#include "plugins/cpu/detection/stencils.h"

namespace quern::cpu {
namespace {

template <typename Coordinate>
class VectorGridSampleKernel : public sdk::Kernel {
 public:
  VectorGridSampleKernel(const Problem& problem, StencilInput input)
      : shape_(problem.tensors[0].shape),
        input_(std::move(input)),
        axes_(std::ssize(shape_) - 2),
        points_(problem.output().elements() / shape_[0] / shape_[1]),
        sampling_(problem.operations[0]) {}

  void Run(const Call& call) const override {
    const float* input =
        input_.Prepare(call, call.tensor(0), reinterpret_cast<float*>(call.workspace()));
    const int64_t channels = shape_[1], grain = RoundUp(CeilDiv(1 << 12, channels), kMostStencils),
                  pieces = CeilDiv(points_, grain);
    call.ParallelFor(shape_[0] * pieces, [&](int64_t task, int64_t) {
      const int64_t n = task / pieces, begin = task % pieces * grain,
                    end = std::min(points_, begin + grain);
      Stencil stencils[kMostStencils];
      StencilTap taps[kMostStencils * kMostTaps];
      for (int64_t first = begin; first < end; first += kMostStencils) {
        const std::span batch(stencils, std::min(kMostStencils, end - first));
        FindStencils(call.tensor<Coordinate>(1) + (n * points_ + first) * axes_, batch, taps);
        ApplyStencils({input + n * input_.strides()[0], channels, input_.strides()[1], batch,
                       /*takes_largest=*/false, call.tensor(2) + n * channels * points_ + first,
                       points_});
      }
    });
  }

 private:
  // Those of a cubic sample of a volume: four columns, and four rows in each of four planes.
  static constexpr int64_t kMostTaps = 20;

  struct ImageAxis {
    int64_t extent, stride;
  };
  // The grid lists the innermost axis first. One that the image lacks is never used.
  ImageAxis AxisFor(int64_t coordinate) const {
    const int64_t axis = std::max<int64_t>(axes_ + 1 - coordinate, 0);
    return {shape_[axis], input_.strides()[axis]};
  }

  // Returns the end of the taps, which all have weight.
  [[gnu::always_inline]] StencilTap* AddTaps(Coordinate coordinate, ImageAxis axis,
                                             StencilTap* taps) const {
    const auto normalized = static_cast<float>(coordinate);
    const float position = sampling_.Position(normalized, static_cast<float>(axis.extent));
    // The usual case needs no rule for the border. Its fraction is exact.
    if (sampling_.tap_count() <= 2 && position >= 0 &&
        position < static_cast<double>(axis.extent - 1)) {
      const auto pixel = static_cast<int64_t>(position);
      const float fraction = position - static_cast<float>(pixel);
      if (sampling_.tap_count() == 2) {
        taps[0] = {pixel * axis.stride, 1 - fraction};
        taps[1] = {(pixel + 1) * axis.stride, fraction};
        return taps + (fraction != 0 ? 2 : 1);
      }
      if (fraction != 0.5F) {
        *taps = {(pixel + static_cast<int64_t>(2 * fraction)) * axis.stride, 1};
        return taps + 1;
      }
    }
    for (const auto& [pixel, weight] : sampling_.FindTaps(normalized, axis.extent)) {
      if (weight != 0) *taps++ = {pixel * axis.stride, static_cast<float>(weight)};
    }
    return taps;
  }

  void FindStencils(const Coordinate* grid, std::span<Stencil> stencils, StencilTap* taps) const {
    const ImageAxis x = AxisFor(0), y = AxisFor(1), z = AxisFor(2);
    for (Stencil& stencil : stencils) {
      StencilTap *const columns = taps, *const rows = taps = AddTaps(grid[0], x, columns);
      if (axes_ == 2) {
        taps = AddTaps(grid[1], y, rows);
      } else if (axes_ == 1) {
        *taps++ = {0, 1};
      } else {
        StencilTap own_rows[4], planes[4];
        const std::span each_row(own_rows, AddTaps(grid[1], y, own_rows));
        for (const StencilTap& plane : std::span(planes, AddTaps(grid[2], z, planes))) {
          for (const StencilTap& row : each_row)
            *taps++ = {plane.offset + row.offset, plane.weight * row.weight};
        }
      }
      stencil.rows = {rows, taps};
      stencil.columns = {columns, rows};
      // As in the reference, a first coordinate of NaN shows even if another lies outside.
      stencil.start = rows == taps && columns != rows ? columns->weight * 0 : 0;
      grid += axes_;
    }
  }

  const Dims shape_;
  const StencilInput input_;
  const int64_t axes_, points_;
  const GridSampling sampling_;
};

}  // namespace

void VectorGridSample(const Problem& problem, Candidates& candidates) {
  if (!GridSampling::Describes(problem)) return;
  const sdk::Tensor &grid = problem.tensors[1], &output = problem.output();
  if (output.data_type != QUERN_FLOAT32 || output.rank() > 5 ||
      sdk::ElementBytes(grid.data_type) < 4) {
    return;
  }
  const StencilInput input(problem.tensors[0], output.elements());
  Candidate& candidate = candidates.emplace_back(
      Candidate{.name = "vector",
                .unusable_reason =
                    grid.IsRowMajor() && output.IsRowMajor() ? "" : "needs a dense grid and output",
                .workspace_bytes = input.workspace_floats() * int64_t{sizeof(float)}});
  if (grid.data_type == QUERN_FLOAT32) {
    candidate.create = sdk::Factory<VectorGridSampleKernel<float>>(problem, input);
  } else {
    candidate.create = sdk::Factory<VectorGridSampleKernel<double>>(problem, input);
  }
}

}  // namespace quern::cpu
