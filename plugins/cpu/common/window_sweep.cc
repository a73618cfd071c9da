#include "plugins/cpu/common/window_sweep.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/common/window_sweep.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// A reduction has a start, a weight for each tap, a step and a way to store.
struct Depthwise {
  HWY_INLINE Vector Start() const { return Splat(0); }
  HWY_INLINE Vector Weight(int64_t tap, int64_t channel) const {
    return Whole().Load(filter + tap * tap_stride + channel);
  }
  HWY_INLINE Vector Step(Vector sum, Vector value, Vector weight) const {
    return hn::MulAdd(value, weight, sum);
  }
  template <typename Access>
  HWY_INLINE void Store(Access access, Vector sum, float* pixel, int64_t x, int64_t channel) const {
    Finish(access, sum, bias, addend ? addend + x * addend_stride : nullptr, clamp, pixel, channel);
  }

  const float *filter, *bias, *addend;
  int64_t tap_stride, addend_stride;
  sdk::Clamp clamp;
};

struct Maximum {
  HWY_INLINE Vector Start() const { return Splat(-std::numeric_limits<float>::infinity()); }
  HWY_INLINE Vector Weight(int64_t, int64_t) const { return Splat(0); }
  // Skips NaN.
  HWY_INLINE Vector Step(Vector most, Vector value, Vector) const { return hn::Max(value, most); }
  template <typename Access>
  HWY_INLINE void Store(Access access, Vector most, float* pixel, int64_t, int64_t channel) const {
    access.Store(most, pixel + channel);
  }
};

struct Average {
  HWY_INLINE Vector Start() const { return Splat(0); }
  HWY_INLINE Vector Weight(int64_t, int64_t) const { return Splat(0); }
  HWY_INLINE Vector Step(Vector sum, Vector value, Vector) const { return hn::Add(sum, value); }
  template <typename Access>
  HWY_INLINE void Store(Access access, Vector sum, float* pixel, int64_t x, int64_t channel) const {
    const int64_t count = rows * pooling.Divisor(pooling.window.x, x, pooling.input.width);
    access.Store(hn::Div(sum, Splat(static_cast<float>(count))), pixel + channel);
  }

  const sdk::Pooling& pooling;
  int64_t rows;
};

struct Row {
  sdk::Image in, out;
  sdk::Window window;
  const float* input;
  float* output;
  int64_t y;
  sdk::Range y_taps;
};

// Reduces kPixels neighbouring windows, which all have these taps within the image.
template <int kPixels, int kVectors, typename Reduction, typename Access>
HWY_INLINE void ReduceTile(const Row& row, const Reduction& reduction, Access access, int64_t x,
                           sdk::Range x_taps, int64_t channel) {
  const sdk::Window& window = row.window;
  const int64_t pixel_step = window.x.stride * row.in.pixel_stride;
  const int64_t tap_step = window.x.dilation * row.in.pixel_stride;
  Vector results[kPixels][kVectors];
  QUERN_UNROLL for (int i = 0; i < kPixels * kVectors; ++i) {
    results[i / kVectors][i % kVectors] = reduction.Start();
  }
  for (int64_t ky = row.y_taps.begin; ky < row.y_taps.end; ++ky) {
    const float* source = row.input + window.y.Position(row.y, ky) * row.in.row_stride +
                          window.x.Position(x, x_taps.begin) * row.in.pixel_stride + channel;
    for (int64_t kx = x_taps.begin; kx < x_taps.end; ++kx, source += tap_step) {
      QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector weight = reduction.Weight(ky * window.x.taps + kx, channel + v * kLanes);
        QUERN_UNROLL for (int p = 0; p < kPixels; ++p) {
          const Vector value = access.Load(source + p * pixel_step + v * kLanes);
          results[p][v] = reduction.Step(results[p][v], value, weight);
        }
      }
    }
  }
  QUERN_UNROLL for (int p = 0; p < kPixels; ++p) {
    float* pixel = row.output + (x + p) * row.out.pixel_stride;
    QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
      reduction.Store(access, results[p][v], pixel, x + p, channel + v * kLanes);
    }
  }
}

// Eight independent results hide the latency of a multiply-add.
template <int kPixels, typename Reduction>
HWY_NOINLINE void ReducePixels(const Row row, const Reduction reduction, int64_t x,
                               sdk::Range x_taps) {
  constexpr int kVectors = kPixels == 1 ? 4 : 2;
  int64_t done = 0;
  for (; done + kVectors * kLanes <= row.out.channels; done += kVectors * kLanes) {
    ReduceTile<kPixels, kVectors>(row, reduction, Whole(), x, x_taps, done);
  }
  ForEachVector(row.out.channels - done, [&](auto access, int64_t offset) HWY_ATTR {
    ReduceTile<kPixels, 1>(row, reduction, access, x, x_taps, done + offset);
  });
}

template <typename Geometry, typename Reduction>
void Sweep(const Geometry& geometry, const Reduction& reduction, const float* input, float* output,
           int64_t y, sdk::Range columns) {
  constexpr int kPixels = 4;
  const sdk::Window& window = geometry.window;
  const Row row{geometry.input,
                geometry.output,
                window,
                input,
                output + y * geometry.output.row_stride,
                y,
                window.y.TapsWithin(y, 0, geometry.input.height)};
  for (int64_t x = columns.begin; x < columns.end;) {
    const bool inside = x + kPixels <= columns.end && window.x.Position(x, 0) >= 0 &&
                        window.x.Position(x + kPixels - 1, window.x.taps - 1) < row.in.width;
    if (inside) {
      ReducePixels<kPixels>(row, reduction, x, {0, window.x.taps});
      x += kPixels;
    } else {
      ReducePixels<1>(row, reduction, x, window.x.TapsWithin(x, 0, row.in.width));
      ++x;
    }
  }
}

}  // namespace

void SweepDepthwise(const sdk::Convolution& convolution, const DepthwiseRow& row, int64_t y,
                    sdk::Range columns) {
  const sdk::Image& addend = convolution.addend;
  const Depthwise reduction{row.filter,
                            row.bias,
                            row.addend ? row.addend + y * addend.row_stride : nullptr,
                            sdk::RoundUp(convolution.output.channels, kLanes),
                            addend.pixel_stride,
                            convolution.epilogue.clamp};
  Sweep(convolution, reduction, row.input, row.output, y, columns);
}

void SweepPooling(const sdk::Pooling& pooling, const float* input, float* output, int64_t y,
                  sdk::Range columns) {
  if (pooling.mode == sdk::Pooling::Mode::kMax) {
    Sweep(pooling, Maximum(), input, output, y, columns);
  } else {
    const int64_t rows = pooling.Divisor(pooling.window.y, y, pooling.input.height);
    Sweep(pooling, Average{pooling, rows}, input, output, y, columns);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SweepDepthwise);
HWY_EXPORT(SweepPooling);

void SweepDepthwise(const sdk::Convolution& convolution, const DepthwiseRow& row, int64_t y,
                    sdk::Range columns) {
  HWY_DYNAMIC_DISPATCH(SweepDepthwise)(convolution, row, y, columns);
}

void SweepPooling(const sdk::Pooling& pooling, const float* input, float* output, int64_t y,
                  sdk::Range columns) {
  HWY_DYNAMIC_DISPATCH(SweepPooling)(pooling, input, output, y, columns);
}

}  // namespace quern::cpu
#endif
