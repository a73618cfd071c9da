// Copies along one axis at a time from that axis's table, so that the other axes are worked out
// only once for a whole line. What it copies is an element, or a run of them such as a pixel's
// channels.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "plugins/cpu/common/bytes.h"
#include "plugins/cpu/common/instruction_set.h"
#include "plugins/cpu/resize/blend.h"
#include "plugins/cpu/resize/resize_kernel.h"

namespace quern::cpu {
namespace {

// Those with one element come last.
Dims AxesFromInnermost(const sdk::Tensor& tensor) {
  Dims axes(tensor.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, {}, [&](int64_t axis) {
    return std::pair(tensor.shape[axis] == 1, tensor.strides[axis]);
  });
  return axes;
}

class NearestResizeKernel : public ResizeKernel {
 public:
  NearestResizeKernel(const Problem& problem, const sdk::Resampling& resampling)
      : ResizeKernel(problem, resampling),
        element_bytes_(sdk::ElementBytes(output_.data_type)),
        outer_axes_(AxesFromInnermost(output_)) {
    const int64_t inner = outer_axes_[0];
    const bool has_runs = output_.rank() > 1 && !resampling.Changes(inner) &&
                          output_.strides[inner] == 1 && problem.tensors[0].strides[inner] == 1;
    run_bytes_ = (has_runs ? output_.shape[inner] : 1) * element_bytes_;
    line_axis_ = outer_axes_[has_runs ? 1 : 0];
    step_bytes_ = output_.strides[line_axis_] * element_bytes_;
    outer_axes_.erase(outer_axes_.begin(), outer_axes_.begin() + (has_runs ? 2 : 1));
  }

  void Run(const Call& call) const override {
    constexpr int64_t kTaskBytes = 1 << 15;
    const int64_t line_bytes = output_.shape[line_axis_] * run_bytes_,
                  lines = output_.elements() * element_bytes_ / line_bytes,
                  grain = CeilDiv(kTaskBytes, line_bytes);
    call.ParallelFor(CeilDiv(lines, grain), [&](int64_t task, int64_t) {
      Line last;
      std::array<int32_t, kMaxSpreadPositions> positions;
      const bool spreads = FindPositionsToSpread(call, positions);
      for (int64_t index = task * grain; index < std::min(lines, (task + 1) * grain); ++index) {
        const Line line = LineAt(call, index);
        // An enlarged image repeats its rows.
        if (line.source == last.source && step_bytes_ == run_bytes_) {
          CopyBytes(line.target, last.target, line_bytes);
          continue;
        }
        spreads ? SpreadRow(reinterpret_cast<const float*>(line.source),
                            std::span(positions).first(output_.shape[line_axis_]),
                            reinterpret_cast<float*>(line.target))
                : CopyLine(call, line);
        last = line;
      }
    });
  }

 private:
  static constexpr size_t kMaxSpreadPositions = 4096;

  struct Line {
    const char* source = nullptr;
    char* target = nullptr;
  };

  int64_t SourceOffset(const Call& call, int64_t axis, int64_t position) const {
    const sdk::Resampling::Axis& own = resampling_.axes()[axis];
    const auto* taps = static_cast<const sdk::Resampling::Tap*>(call.packed());
    return own.changes ? taps[own.first_tap + position * own.taps].offset : position * own.stride;
  }

  // Returns false unless the lines suit SpreadRow.
  bool FindPositionsToSpread(const Call& call, std::span<int32_t> positions) const {
    const int64_t count = output_.shape[line_axis_];
    if (run_bytes_ != 4 || element_bytes_ != 4 || step_bytes_ != 4 || count > std::ssize(positions))
      return false;
    for (int64_t i = 0, last = 0; i < count; ++i) {
      const int64_t offset = SourceOffset(call, line_axis_, i);
      if (offset != last && offset != last + 1) return false;
      positions[i] = static_cast<int32_t>(last = offset);
    }
    return positions[count - 1] >= VectorLanes();
  }

  Line LineAt(const Call& call, int64_t line) const {
    const char* source = call.tensor<char>(0);
    char* target = call.tensor<char>(1);
    for (int64_t axis : outer_axes_) {
      const int64_t position = line % output_.shape[axis];
      line /= output_.shape[axis];
      source += SourceOffset(call, axis, position) * element_bytes_;
      target += position * output_.strides[axis] * element_bytes_;
    }
    return {source, target};
  }

  void CopyLine(const Call& call, Line line) const {
    // The copies may alias anything, so whatever is read between them must be a local.
    const sdk::Resampling::Axis axis = resampling_.axes()[line_axis_];
    const auto* taps = static_cast<const sdk::Resampling::Tap*>(call.packed()) + axis.first_tap;
    const int64_t count = output_.shape[line_axis_], step = step_bytes_,
                  element_bytes = element_bytes_;
    const auto copy_runs = [&](auto bytes, auto unit) {
      char* target = line.target;
      for (int64_t i = 0; !axis.changes && i < count; ++i, target += step)
        std::memcpy(target, line.source + i * axis.stride * unit, bytes);
#pragma GCC unroll 4
      for (int64_t left = axis.changes ? count : 0; left > 0; --left, target += step) {
        std::memcpy(target, line.source + taps->offset * unit, bytes);
        taps += axis.taps;
      }
    };
    // With a size that the compiler knows, a copy is one instruction.
    constexpr std::integral_constant<int64_t, 4> kWord;
    if (run_bytes_ == 4 && element_bytes == 4) return copy_runs(kWord, kWord);
    if (run_bytes_ == 1) return copy_runs(std::integral_constant<size_t, 1>(), 1);
    copy_runs(run_bytes_, element_bytes);
  }

  const int64_t element_bytes_;
  Dims outer_axes_;
  int64_t run_bytes_, line_axis_, step_bytes_;
};

}  // namespace

void NearestResize(const Problem& problem, Candidates& candidates) {
  const std::optional<sdk::Resampling> resampling = sdk::Resampling::Parse(problem);
  if (!resampling || resampling->crops() || !resampling->nearest() || resampling->axes().empty())
    return;
  const bool orders_agree =
      problem.tensors[0].IsContiguousAlong(AxesFromInnermost(problem.output())[0]);
  resampling->Declare(candidates.emplace_back(Candidate{
      .name = "nearest",
      .unusable_reason = orders_agree ? "" : "needs the same innermost axis in both tensors",
      .create = sdk::Factory<NearestResizeKernel>(problem, *resampling)}));
}

}  // namespace quern::cpu
