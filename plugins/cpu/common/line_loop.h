#pragma once

#include <vector>

#include "plugins/cpu/algorithms.h"
#include "plugins/sdk/strided_loop.h"

namespace quern::cpu {

// Shares out the lines that run along one axis of some strided tensors. The first tensor's strides
// decide the order.
class LineLoop {
 public:
  using Offsets = sdk::StridedLoop::Offsets;
  static constexpr int64_t kMostLines = 512;

  LineLoop(const Dims& shape, int64_t axis, const std::vector<Dims>& strides, int64_t workers)
      : starts_(Flattened(shape, axis), strides), along_{shape[axis]} {
    for (size_t i = 0; i < strides.size(); ++i) along_.strides[i] = strides[i][axis];
    grain_ = CeilDiv(1 << 14, along_.extent + 1);
    if (are_side_by_side()) {
      const int64_t share = std::min(CeilDiv(starts_.elements(), workers), kMostLines);
      grain_ = std::max(grain_, share);
    }
    // Whole groups of lines suit vectors, unless there would be too few groups to share.
    if (starts_.elements() >= 16 * workers) grain_ = RoundUp(grain_, 16);
  }

  const sdk::StridedLoop::Axis& along() const { return along_; }
  // From one line to the next.
  const sdk::StridedLoop::Axis& across() const { return starts_.row(); }
  // Whether neighbouring lines lie closer than the elements of one, and so should advance together.
  bool are_side_by_side() const {
    return across().extent >= 8 &&
           (along_.strides[0] == 0 || across().strides[0] < along_.strides[0]);
  }

  // Calls body(offsets, count, worker) for the starts of up to kMostLines neighbouring lines.
  template <typename Body>
  void Parallel(const Call& call, Body body) const {
    const int64_t lines = starts_.elements();
    call.ParallelFor(CeilDiv(lines, grain_), [&](int64_t task, int64_t worker) {
      const int64_t end = std::min(lines, (task + 1) * grain_);
      for (int64_t begin = task * grain_; begin < end; begin += kMostLines) {
        starts_.ForEachRow(begin, std::min(end, begin + kMostLines),
                           [&](const Offsets& at, int64_t count) { body(at, count, worker); });
      }
    });
  }

 private:
  static Dims Flattened(Dims shape, int64_t axis) {
    shape[axis] = 1;
    return shape;
  }

  sdk::StridedLoop starts_;
  sdk::StridedLoop::Axis along_;
  int64_t grain_;
};

}  // namespace quern::cpu
