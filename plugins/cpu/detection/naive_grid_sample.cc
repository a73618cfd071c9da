#include <array>
#include <cmath>

#include "plugins/cpu/common/codec.h"
#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

struct Tap {
  int64_t offset = 0;
  double weight = 0;
};
// Along one axis.
using Taps = std::array<Tap, 4>;

double Cubic(double distance) {
  constexpr double kA = -0.75;
  const double x = std::abs(distance);
  return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
}

class GridSampleKernel : public sdk::Kernel {
 public:
  explicit GridSampleKernel(const Problem& problem)
      : input_(problem.tensors[0]),
        values_(input_),
        grid_(problem.tensors[1]),
        axes_(input_.rank() - 2),
        points_(problem.output().elements() / input_.shape[0] / input_.shape[1]),
        tap_count_(problem.operations[0].Text("mode") == "NEAREST"  ? 1
                   : problem.operations[0].Text("mode") == "LINEAR" ? 2
                                                                    : 4),
        zeros_(problem.operations[0].Text("outside") == "ZEROS"),
        reflects_(problem.operations[0].Text("outside") == "REFLECTION"),
        aligned_(problem.operations[0].Int("align_corners") != 0) {}

  void Run(const Call& call) const override {
    call.ParallelFor(input_.shape[0] * points_, [&](int64_t point, int64_t) {
      const int64_t n = point / points_, channels = input_.shape[1];
      std::array<Taps, QUERN_MAX_RANK> taps;
      // The grid lists the innermost axis first.
      for (int64_t i = 0; i < axes_; ++i)
        taps[i] = FindTaps(grid_.Real(call.tensor(1), point * axes_ + i), input_.rank() - 1 - i);
      for (int64_t c = 0; c < channels; ++c) {
        values_.StoreReal(call.tensor(2), (n * channels + c) * points_ + point % points_,
                          Blend(call.tensor(0), std::span(taps).first(axes_),
                                n * input_.strides[0] + c * input_.strides[1]));
      }
    });
  }

 private:
  // Brings a position into the image, unless what lies outside is zero.
  double Confined(double position, double extent) const {
    if (reflects_) {
      const double low = aligned_ ? 0 : -0.5, span = aligned_ ? extent - 1 : extent;
      position = span == 0 ? 0 : low + std::abs(std::remainder(position - low, 2 * span));
    }
    return zeros_ ? position : std::clamp(position, 0.0, extent - 1);
  }

  Taps FindTaps(double normalized, int64_t axis) const {
    const auto extent = static_cast<double>(input_.shape[axis]);
    if (std::isnan(normalized) && extent > 0) return {Tap{.weight = NAN}};
    // In float32, where other engines decide which pixel is nearest.
    const auto unit = static_cast<float>(normalized) + 1, length = static_cast<float>(extent);
    const double position = aligned_ ? unit / 2 * (length - 1) : (unit * length - 1) / 2;
    const double first = tap_count_ == 1 ? std::nearbyint(position)
                                         : std::floor(position) + (tap_count_ == 4 ? -1 : 0);
    Taps taps;
    for (int i = 0; i < tap_count_; ++i) {
      const double distance = first + i - position, pixel = Confined(first + i, extent);
      if (!(pixel >= 0 && pixel < extent)) continue;
      taps[i] = {static_cast<int64_t>(pixel) * input_.strides[axis], tap_count_ == 1 ? 1
                                                                     : tap_count_ == 2
                                                                         ? 1 - std::abs(distance)
                                                                         : Cubic(distance)};
    }
    return taps;
  }

  double Blend(const void* input, std::span<const Taps> axes, int64_t offset) const {
    if (axes.empty()) return values_.Real(input, offset);
    double sum = 0;
    for (const Tap& tap : axes[0]) {
      if (tap.weight != 0) sum += tap.weight * Blend(input, axes.subspan(1), offset + tap.offset);
    }
    return sum;
  }

  const sdk::Tensor input_;
  const Codec values_, grid_;
  const int64_t axes_, points_;
  const int tap_count_;
  const bool zeros_, reflects_, aligned_;
};

}  // namespace

void NaiveGridSample(const Problem& problem, Candidates& candidates) {
  if (problem.Single("GridSample", {"align_corners", "mode", "outside"}) != nullptr)
    AddDenseNaive<GridSampleKernel>(problem, candidates);
}

}  // namespace quern::cpu
