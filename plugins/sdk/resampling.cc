#include "plugins/sdk/resampling.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <type_traits>

namespace quern::sdk {

std::optional<Resampling> Resampling::Parse(const Problem& problem) {
  const Operation* operation = problem.Single(
      "Resize", {"antialias", "aspect", "axes", "coordinates", "cubic_coefficient",
                 "exclude_outside", "mode", "outside", "region", "rounding", "scales"});
  if (operation == nullptr) return {};
  Resampling r;
  r.mode_ = operation->Text("mode");
  r.coordinates_ = operation->Text("coordinates");
  r.rounding_ = operation->Text("rounding");
  r.cubic_coefficient_ = operation->Floats("cubic_coefficient")[0];
  r.exclude_outside_ = operation->Int("exclude_outside") != 0;
  r.antialias_ = operation->Int("antialias") != 0;
  r.outside_ = operation->Floats("outside")[0];
  const std::vector<double>& region = operation->Floats("region");
  const Tensor& input = problem.tensors[0];
  // Scales too near 1 to change any extent give a copy, as in ONNX Runtime.
  const bool keeps_shape = input.shape == problem.output().shape;
  for (int64_t i = 0; i < input.rank(); ++i) {
    Axis axis{input.shape[i], problem.output().shape[i], input.strides[i],
              operation->Floats("scales")[i]};
    axis.exact_ratio = axis.scale == 0 || keeps_shape;
    if (axis.exact_ratio)
      axis.scale = static_cast<double>(axis.output) / static_cast<double>(axis.input);
    if (r.crops())
      std::tie(axis.start, axis.end) = std::pair(region.at(i), region.at(input.rank() + i));
    axis.changes = axis.scale != 1 || axis.start != 0 || axis.end != 1;
    const double reach = (r.mode_ == "CUBIC" ? 2 : 1) / r.Sharpness(axis);
    axis.taps = r.nearest() || !axis.changes ? 1 : 2 * static_cast<int64_t>(std::ceil(reach));
    axis.first_tap = r.total_taps_;
    if (axis.changes) r.total_taps_ += axis.taps * axis.output;
    r.axes_.push_back(axis);
  }
  return r;
}

void Resampling::Declare(Candidate& candidate) const {
  candidate.packed_bytes = total_taps_ * int64_t{sizeof(Tap)};
  candidate.packing = std::format("resampling {} {} {} {} {} {}", mode_, coordinates_, rounding_,
                                  cubic_coefficient_, exclude_outside_, antialias_);
  for (const Axis& axis : axes_) {
    if (axis.changes) {
      candidate.packing +=
          std::format(" {},{},{},{},{},{},{}", axis.input, axis.output, axis.stride, axis.scale,
                      axis.exact_ratio, axis.start, axis.end);
    }
  }
}

double Resampling::TapCount() const {
  double count = 1;
  for (const Axis& axis : axes_) count *= static_cast<double>(axis.taps);
  return count;
}

template <typename Real>
Real Resampling::SourcePositionIn(const Axis& axis, int64_t position) const {
  const auto x = static_cast<Real>(position), input = static_cast<Real>(axis.input),
             output = static_cast<Real>(axis.output), half = static_cast<Real>(0.5);
  const Real scale = axis.exact_ratio ? output / input : static_cast<Real>(axis.scale);
  const auto unscaled = [&](Real value) {
    // In double, multiplying first keeps a position that falls exactly on a pixel exact.
    return std::is_same_v<Real, double> && axis.exact_ratio ? value * input / output
                                                            : value / scale;
  };
  if (crops()) {
    const auto start = static_cast<Real>(axis.start), end = static_cast<Real>(axis.end);
    if (axis.output == 1) return half * (start + end) * (input - 1);
    return start * (input - 1) + x * (end - start) * (input - 1) / (output - 1);
  }
  if (coordinates_ == "TF_HALF_PIXEL_FOR_NN") return unscaled(x + half);
  if (coordinates_ == "ASYMMETRIC") return unscaled(x);
  if (coordinates_ == "ALIGN_CORNERS") return axis.output == 1 ? 0 : x * (input - 1) / (output - 1);
  if (coordinates_ == "PYTORCH_HALF_PIXEL" && axis.output == 1) return 0;
  if (coordinates_ == "HALF_PIXEL_SYMMETRIC" &&
      (std::is_same_v<Real, float> || !axis.exact_ratio)) {
    // ONNX Runtime rounds this sum only once.
    const double shift = input / 2 * (1 - output / (scale * input));
    return static_cast<Real>(shift + (static_cast<double>(x) + 0.5) / scale - 0.5);
  }
  return unscaled(x + half) - half;
}

double Resampling::SourcePosition(const Axis& axis, int64_t position) const {
  // Which pixel is nearest, or inside a region, depends on the rounding: 1 / float(1/3) is 3 only
  // in float32, which is what ONNX Runtime uses. A blend between given extents can be exact, and so
  // must be an axis whose positions float32 cannot tell apart.
  const bool exact =
      (axis.exact_ratio && !nearest() && !crops()) || std::max(axis.input, axis.output) > 1 << 23;
  return exact ? SourcePositionIn<double>(axis, position) : SourcePositionIn<float>(axis, position);
}

int64_t Resampling::NearestIndex(const Axis& axis, double source) const {
  if (rounding_ == "OPSET_10")
    return static_cast<int64_t>(axis.scale < 1 ? std::ceil(source) : std::floor(source));
  if (rounding_ == "FLOOR") return static_cast<int64_t>(std::floor(source));
  if (rounding_ == "CEIL") return static_cast<int64_t>(std::ceil(source));
  // A position this near to halfway is a tie that rounding has moved.
  constexpr double kTie = 1e-6F;
  return static_cast<int64_t>(rounding_ == "ROUND_PREFER_CEIL" ? std::floor(source + 0.5 + kTie)
                                                               : std::ceil(source - 0.5 - kTie));
}

double Resampling::Weight(double distance) const {
  const double x = std::abs(distance), a = cubic_coefficient_;
  if (mode_ == "LINEAR") return std::max(0.0, 1 - x);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

void Resampling::WriteTaps(const Axis& axis, double source, std::span<Tap> taps) const {
  if (crops() && !(source >= 0 && source <= static_cast<double>(axis.input - 1))) {
    std::ranges::fill(taps, Tap{0, 0});
    return;
  }
  int64_t index = nearest() ? NearestIndex(axis, source)
                            : static_cast<int64_t>(std::floor(source)) + 1 - axis.taps / 2;
  double total = 0;
  for (Tap& tap : taps) {
    const int64_t inside = std::clamp<int64_t>(index, 0, axis.input - 1);
    tap = {inside * axis.stride, 1};
    if (!nearest()) {
      tap.weight = exclude_outside_ && inside != index
                       ? 0
                       : Weight((static_cast<double>(index) - source) * Sharpness(axis));
    }
    total += tap.weight;
    ++index;
  }
  for (Tap& tap : taps) tap.weight /= total;
}

void Resampling::WriteTables(void* packed) const {
  for (const Axis& axis : axes_) {
    for (int64_t position = 0; axis.changes && position < axis.output; ++position) {
      WriteTaps(
          axis, SourcePosition(axis, position),
          std::span(static_cast<Tap*>(packed) + axis.first_tap + position * axis.taps, axis.taps));
    }
  }
}

}  // namespace quern::sdk
