#include <array>
#include <cmath>

#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

// Every window is given three axes, of which the first may be mere ones.
template <typename T>
class PoolingIndicesKernel : public sdk::Kernel {
 public:
  explicit PoolingIndicesKernel(const Problem& problem)
      : planes_(problem.output().shape[0] * problem.output().shape[1]),
        is_column_major_(problem.operations[0].Int("column_major") != 0) {
    const sdk::Operation& operation = problem.operations[0];
    const size_t rank = operation.Ints("window").size();
    for (size_t i = 0; i < rank; ++i) {
      axes_[3 - rank + i] = {problem.tensors[0].shape[2 + i], problem.output().shape[2 + i],
                             operation.Ints("window")[i],     operation.Ints("strides")[i],
                             operation.Ints("dilations")[i],  operation.Ints("pads")[i]};
    }
  }

  void Run(const Call& call) const override {
    const Axis &deep = axes_[0], &high = axes_[1], &wide = axes_[2];
    const int64_t volume = deep.inputs * high.inputs * wide.inputs;
    call.ParallelFor(planes_ * deep.outputs, [&](int64_t task, int64_t) {
      const int64_t first = task / deep.outputs * volume;
      int64_t* output = call.tensor<int64_t>(1) + task * high.outputs * wide.outputs;
      const Taps layers = deep.At(task % deep.outputs);
      for (int64_t y = 0; y < high.outputs && !call.IsAbandoned(); ++y) {
        const Taps rows = high.At(y);
        for (int64_t x = 0; x < wide.outputs; ++x) {
          const int64_t best = FindBest(call.tensor<T>(0) + first, layers, rows, wide.At(x));
          *output++ = best < 0 ? -1 : first + (is_column_major_ ? ColumnMajor(best) : best);
        }
      }
    });
  }

 private:
  // The positions of a window that are inside the image.
  struct Taps {
    int64_t begin, end, step;
  };
  struct Axis {
    Taps At(int64_t output) const {
      const int64_t start = output * stride - pad;
      return {start < 0 ? start + RoundUp(-start, dilation) : start,
              std::min(inputs, start + (window - 1) * dilation + 1), dilation};
    }

    int64_t inputs = 1, outputs = 1, window = 1, stride = 1, dilation = 1, pad = 0;
  };

  // The first NaN, or else the first maximum, or -1 if the window has only padding.
  int64_t FindBest(const T* image, Taps layers, Taps rows, Taps columns) const {
    int64_t best = -1;
    T most = -INFINITY;
    for (int64_t z = layers.begin; z < layers.end; z += layers.step) {
      for (int64_t y = rows.begin; y < rows.end; y += rows.step) {
        const int64_t row = (z * axes_[1].inputs + y) * axes_[2].inputs;
        if (best < 0 && columns.begin < columns.end) best = row + columns.begin;
        for (int64_t at = row + columns.begin; at < row + columns.end; at += columns.step) {
          const T value = image[at];
          if (std::isnan(value)) return at;
          // A branch here would be mispredicted half of the time.
          best += (at - best) & -static_cast<int64_t>(value > most);
          most = std::max(most, value);
        }
      }
    }
    return best;
  }

  int64_t ColumnMajor(int64_t index) const {
    int64_t result = 0;
    for (int axis = 2; axis >= 0; index /= axes_[axis--].inputs)
      result = result * axes_[axis].inputs + index % axes_[axis].inputs;
    return result;
  }

  const int64_t planes_;
  const bool is_column_major_;
  std::array<Axis, 3> axes_;
};

}  // namespace

void NaivePoolingIndices(const Problem& problem, Candidates& candidates) {
  if (problem.Single("PoolingIndices", {"ceil_mode", "column_major", "dilations", "padding", "pads",
                                        "strides", "window"}) == nullptr) {
    return;
  }
  if (problem.tensors[0].data_type == QUERN_FLOAT32) {
    AddDenseNaive<PoolingIndicesKernel<float>>(problem, candidates);
  } else {
    AddDenseNaive<PoolingIndicesKernel<double>>(problem, candidates);
  }
}

}  // namespace quern::cpu
