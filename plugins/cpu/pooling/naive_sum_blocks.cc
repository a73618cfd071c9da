#include <array>

#include "plugins/cpu/common/dense.h"

namespace quern::cpu {
namespace {

// Every block is given three axes, of which the first may be mere ones.
template <typename T>
class SumBlocksKernel : public sdk::Kernel {
 public:
  explicit SumBlocksKernel(const Problem& problem)
      : planes_(problem.output().shape[0] * problem.output().shape[1]),
        taps_(problem.tensors[0].shape[1] / problem.output().shape[1]),
        blocks_(problem.tensors[0].shape[2]) {
    const sdk::Operation& operation = problem.operations[0];
    const size_t rank = operation.Ints("window").size();
    for (size_t i = 0; i < rank; ++i) {
      Axis& axis = axes_[3 - rank + i];
      axis = {problem.output().shape[2 + i], operation.Ints("window")[i],
              operation.Ints("strides")[i], operation.Ints("dilations")[i],
              operation.Ints("pads")[i]};
      const int64_t padded = axis.pad + axis.extent + operation.Ints("pads")[rank + i];
      axis.blocks = (padded - (axis.window - 1) * axis.dilation - 1) / axis.stride + 1;
    }
  }

  void Run(const Call& call) const override {
    const Axis deep = axes_[0], high = axes_[1], wide = axes_[2];
    const int64_t volume = deep.extent * high.extent * wide.extent;
    call.ParallelFor(planes_, [&](int64_t plane, int64_t) {
      T* image = call.tensor<T>(1) + plane * volume;
      std::fill_n(image, volume, T{0});
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const T* terms = call.tensor<T>(0) + (plane * taps_ + tap) * blocks_;
        const Inside layers = deep.Of(tap / wide.window / high.window),
                     rows = high.Of(tap / wide.window % high.window),
                     columns = wide.Of(tap % wide.window);
        for (int64_t z = layers.begin; z < layers.end && columns.begin < columns.end; ++z) {
          for (int64_t y = rows.begin; y < rows.end; ++y) {
            const int64_t row =
                (z * deep.stride + layers.shift) * high.extent + y * high.stride + rows.shift;
            AddRow(terms + ((z * high.blocks + y) * wide.blocks + columns.begin),
                   columns.end - columns.begin,
                   image + (row * wide.extent + columns.begin * wide.stride + columns.shift),
                   wide.stride);
          }
        }
      }
    });
  }

 private:
  // The blocks in which one tap is inside the image, and where it lies in block 0.
  struct Inside {
    int64_t begin, end, shift;
  };
  struct Axis {
    Inside Of(int64_t tap) const {
      const int64_t shift = tap * dilation - pad;
      return {CeilDiv(std::max<int64_t>(-shift, 0), stride),
              std::min(blocks, CeilDiv(std::max<int64_t>(extent - shift, 0), stride)), shift};
    }

    int64_t extent = 1, window = 1, stride = 1, dilation = 1, pad = 0, blocks = 1;
  };

  static void AddRow(const T* __restrict terms, int64_t count, T* __restrict sums, int64_t stride) {
    // The compiler makes vectors of a loop whose length it knows.
    constexpr int64_t kTogether = 8;
    int64_t i = 0;
    for (; stride == 1 && i + kTogether <= count; i += kTogether) {
      for (int64_t j = 0; j < kTogether; ++j) sums[i + j] += terms[i + j];
    }
    for (; i < count; ++i) sums[i * stride] += terms[i];
  }

  const int64_t planes_, taps_, blocks_;
  std::array<Axis, 3> axes_;
};

}  // namespace

void NaiveSumBlocks(const Problem& problem, Candidates& candidates) {
  if (problem.Single("SumBlocks", {"dilations", "pads", "strides", "window"}) == nullptr) return;
  if (problem.IsAll(QUERN_FLOAT32)) {
    AddDenseNaive<SumBlocksKernel<float>>(problem, candidates);
  } else if (problem.IsAll(QUERN_FLOAT64)) {
    AddDenseNaive<SumBlocksKernel<double>>(problem, candidates);
  } else {
    // Unsigned sums wrap.
    AddDenseNaive<SumBlocksKernel<uint64_t>>(problem, candidates);
  }
}

}  // namespace quern::cpu
