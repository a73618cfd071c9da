#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plugins/sdk/algorithm.h"

namespace quern::sdk {

// A Resize as a table for each axis: the input positions behind each output position, with their
// weights. The tables are packed like weights, so that they count against the memory limit.
class Resampling {
 public:
  struct Tap {
    // In the input's elements.
    int64_t offset;
    double weight;
  };

  struct Axis {
    int64_t input, output, stride;
    // The output's length over the input's, before the former is rounded down.
    double scale;
    bool exact_ratio, changes;
    // If it changes, the taps of output position i start at first_tap + i * taps.
    int64_t taps, first_tap;
    // The part of the input that a crop takes.
    double start = 0, end = 1;
  };

  static std::optional<Resampling> Parse(const Problem& problem);

  void Declare(Candidate& candidate) const;
  void WriteTables(void* packed) const;

  const std::vector<Axis>& axes() const { return axes_; }
  int64_t total_taps() const { return total_taps_; }
  bool Changes(int64_t axis) const { return axes_[axis].changes; }
  // The taps behind one output element.
  double TapCount() const;

  // Calls body(offset, weight) for each input element behind the output element with this index.
  template <typename Body>
  void ForEachTap(const void* packed, std::span<const int64_t> index, Body body, size_t axis = 0,
                  Tap so_far = {0, 1}) const {
    if (axis == axes_.size()) return body(so_far.offset, so_far.weight);
    const Axis& a = axes_[axis];
    if (!a.changes)
      return ForEachTap(packed, index, body, axis + 1,
                        {so_far.offset + index[axis] * a.stride, so_far.weight});
    for (const Tap& tap :
         std::span(static_cast<const Tap*>(packed) + a.first_tap + index[axis] * a.taps, a.taps)) {
      // An infinity that has no weight must not become NaN.
      if (tap.weight != 0)
        ForEachTap(packed, index, body, axis + 1,
                   {so_far.offset + tap.offset, so_far.weight * tap.weight});
    }
  }

  bool nearest() const { return mode_ == "NEAREST"; }
  // If so, an output element may have no taps, and is then `outside`.
  bool crops() const { return coordinates_ == "TF_CROP_AND_RESIZE"; }
  double outside() const { return outside_; }

 private:
  template <typename Real>
  Real SourcePositionIn(const Axis& axis, int64_t position) const;
  double SourcePosition(const Axis& axis, int64_t position) const;
  int64_t NearestIndex(const Axis& axis, double source) const;
  double Weight(double distance) const;
  // How far the filter is narrowed against aliasing, from 0 to 1.
  double Sharpness(const Axis& axis) const { return antialias_ ? std::min(axis.scale, 1.0) : 1; }
  void WriteTaps(const Axis& axis, double source, std::span<Tap> taps) const;

  std::string mode_, coordinates_, rounding_;
  double cubic_coefficient_ = 0, outside_ = 0;
  bool exclude_outside_ = false, antialias_ = false;
  std::vector<Axis> axes_;
  int64_t total_taps_ = 0;
};

}  // namespace quern::sdk
