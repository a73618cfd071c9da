#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "plugins/sdk/problem.h"

namespace quern::cpu {

// Which pixels a GridSample reads along one axis.
class GridSampling {
 public:
  struct Tap {
    int64_t pixel = 0;
    double weight = 0;
  };
  using Taps = std::array<Tap, 4>;

  static bool Describes(const sdk::Problem& problem) {
    return problem.Single("GridSample", {"align_corners", "mode", "outside"}) != nullptr;
  }

  explicit GridSampling(const sdk::Operation& operation)
      : tap_count_(operation.Text("mode") == "NEAREST"  ? 1
                   : operation.Text("mode") == "LINEAR" ? 2
                                                        : 4),
        zeros_(operation.Text("outside") == "ZEROS"),
        reflects_(operation.Text("outside") == "REFLECTION"),
        aligned_(operation.Int("align_corners") != 0) {}

  int tap_count() const { return tap_count_; }

  // In float32, where other engines decide which pixel is nearest.
  float Position(float normalized, float extent) const {
    const float unit = normalized + 1;
    return aligned_ ? unit / 2 * (extent - 1) : (unit * extent - 1) / 2;
  }

  // Those that are not needed have no weight.
  Taps FindTaps(float normalized, int64_t pixels) const {
    if (std::isnan(normalized) && pixels > 0) return {Tap{.weight = NAN}};
    const auto extent = static_cast<double>(pixels);
    const double position = Position(normalized, static_cast<float>(pixels));
    const double first = tap_count_ == 1 ? std::nearbyint(position)
                                         : std::floor(position) + (tap_count_ == 4 ? -1 : 0);
    Taps taps;
    for (int i = 0; i < tap_count_; ++i) {
      const double distance = first + i - position, pixel = Confined(first + i, extent);
      if (!(pixel >= 0 && pixel < extent)) continue;
      taps[i] = {static_cast<int64_t>(pixel), tap_count_ == 1   ? 1
                                              : tap_count_ == 2 ? 1 - std::abs(distance)
                                                                : Cubic(distance)};
    }
    return taps;
  }

 private:
  static double Cubic(double distance) {
    constexpr double kA = -0.75;
    const double x = std::abs(distance);
    return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
  }

  // Brings a whole position into the image, unless what lies outside is zero.
  double Confined(double position, double extent) const {
    if (zeros_ || (position >= 0 && position < extent)) return position;
    if (reflects_) {
      const double low = aligned_ ? 0 : -0.5, span = aligned_ ? extent - 1 : extent;
      position = span == 0 ? 0 : low + std::abs(std::remainder(position - low, 2 * span));
    }
    return std::clamp(position, 0.0, extent - 1);
  }

  int tap_count_;
  bool zeros_, reflects_, aligned_;
};

}  // namespace quern::cpu
