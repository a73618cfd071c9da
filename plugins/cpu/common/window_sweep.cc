#include "plugins/cpu/common/window_sweep.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/common/window_sweep.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

// Stores finish(result) in each of some neighbouring pixels.
template <size_t kPixels, typename Finish>
HWY_INLINE void StorePixels(Vector (&results)[kPixels], float* first, int64_t step, Finish finish) {
  QUERN_UNROLL for (const Vector& result : results) {
    Whole().Store(finish(result), first);
    first = Opaque(first + step);
  }
}

// A reduction has a start, a weight for each tap, a step and a way to store. One that slides also
// stores a row of whole vectors at once. It takes kRounds steps for each tap.
struct OneRound {
  static constexpr int kRounds = 1;
  static HWY_INLINE Vector Value(auto access, const float* channels, int /*round*/) {
    return access.Load(channels);
  }
};

// In round i, each lane has input i of its own group.
template <int kGroup>
struct GroupRounds {
  static constexpr int kRounds = kGroup;
  static HWY_INLINE Vector Value(auto access, const float* channels, int round) {
    if constexpr (kGroup == kLanes) {
      return Splat(channels[round]);
    } else {
      const Words lanes = hn::Or(hn::And(hn::Iota(WordLanes(), 0), hn::Set(WordLanes(), -kGroup)),
                                 hn::Set(WordLanes(), round));
#if HWY_TARGET == HWY_AVX2
      // This shuffle within halves is four times as quick on Zen 3 as one across them.
      return {_mm256_permutevar_ps(access.Load(channels).raw, lanes.raw)};
#else
      return hn::TableLookupLanes(access.Load(channels), hn::IndicesFromVec(Floats(), lanes));
#endif
    }
  }
};

template <typename Rounds>
struct Depthwise : Rounds {
  HWY_INLINE Vector Start(auto access, int64_t channel) const {
    return bias != nullptr ? access.Load(bias + channel) : Splat(0);
  }
  HWY_INLINE Vector Weight(int64_t tap, int64_t channel) const {
    return Whole().Load(filter + tap * tap_stride + channel);
  }
  HWY_INLINE Vector Step(Vector sum, Vector value, Vector weight) const {
    Accumulate(value, weight, sum);
    return sum;
  }
  template <typename Access>
  HWY_INLINE void Store(Access access, Vector sum, float* pixel, int64_t x, int64_t channel) const {
    Finish(access, sum, nullptr, addend ? addend + x * addend_stride : nullptr, clamp, pixel,
           channel);
  }
  HWY_INLINE void StoreRow(auto& sums, float* first, int64_t step, int64_t x,
                           int64_t channel) const {
    if (addend != nullptr) {
      const float* term = addend + x * addend_stride + channel;
      QUERN_UNROLL for (Vector& sum : sums) {
        sum = hn::Add(sum, Whole().Load(term));
        term = Opaque(term + addend_stride);
      }
    }
    StorePixels(sums, first, step, [&](Vector sum) HWY_ATTR { return Clamped(sum, clamp); });
  }

  const float *filter, *bias, *addend;
  int64_t tap_stride, addend_stride;
  sdk::Clamp clamp;
};

struct Largest : OneRound {
  HWY_INLINE Vector Start(auto, int64_t) const {
    return Splat(-std::numeric_limits<float>::infinity());
  }
  HWY_INLINE Vector Weight(int64_t, int64_t) const { return Splat(0); }
  HWY_INLINE Vector Step(Vector most, Vector value, Vector) const { return Maximum(value, most); }
  template <typename Access>
  HWY_INLINE void Store(Access access, Vector most, float* pixel, int64_t, int64_t channel) const {
    access.Store(most, pixel + channel);
  }
  HWY_INLINE void StoreRow(auto& results, float* first, int64_t step, int64_t, int64_t) const {
    StorePixels(results, first, step, [](Vector most) HWY_ATTR { return most; });
  }
};

struct Average : OneRound {
  HWY_INLINE Vector Start(auto, int64_t) const { return Splat(0); }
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
  WindowInput input;
  float* output;
  int64_t y;
  sdk::Range y_taps;

  const float* Source(int64_t ky) const {
    return input.first + (window.y.Position(y, ky) & input.row_mask) * in.row_stride;
  }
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
    results[i / kVectors][i % kVectors] = reduction.Start(access, channel + i % kVectors * kLanes);
  }
  for (int64_t ky = row.y_taps.begin; ky < row.y_taps.end; ++ky) {
    const float* source =
        row.Source(ky) + window.x.Position(x, x_taps.begin) * row.in.pixel_stride + channel;
    for (int64_t kx = x_taps.begin; kx < x_taps.end; ++kx, source += tap_step) {
      for (int round = 0; round < Reduction::kRounds; ++round) {
        const int64_t step = (ky * window.x.taps + kx) * Reduction::kRounds + round;
        QUERN_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Vector weight = reduction.Weight(step, channel + v * kLanes);
          QUERN_UNROLL for (int p = 0; p < kPixels; ++p) {
            const Vector value =
                Reduction::Value(access, source + p * pixel_step + v * kLanes, round);
            results[p][v] = reduction.Step(results[p][v], value, weight);
          }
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

// Seven divides the usual widths, and leaves registers for seven weights.
constexpr int kSlidingPixels = 7;

// Neighbouring windows overlap, so each input is loaded once for all the windows that have it. Of
// the inputs along a row, those in `inside` exist, and that misses less than a window at each end.
template <int kTaps, int kStride, bool kPadded, typename Reduction>
HWY_NOINLINE void SlideTile(const Row& shared, const Reduction reduction, int64_t x,
                            sdk::Range inside) {
  constexpr int kInputs = (kSlidingPixels - 1) * kStride + kTaps;
  const int64_t channels = shared.out.channels, in_step = shared.in.pixel_stride,
                out_step = shared.out.pixel_stride;
  const int64_t first_tap = shared.y_taps.begin, height = shared.y_taps.size();
  const float* sources[kTaps];
  for (int64_t i = 0; i < height; ++i)
    sources[i] = shared.Source(first_tap + i) + shared.window.x.Position(x, 0) * in_step;
  float* const output = shared.output + x * out_step;
  // The last vector overlaps the one before it.
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = Opaque(std::min(next, channels - kLanes));
    Vector results[kSlidingPixels];
    QUERN_UNROLL for (Vector& result : results) result = reduction.Start(Whole(), channel);
    for (uint32_t pass = 0; pass < height * Reduction::kRounds; ++pass) {
      const int64_t ky = pass / Reduction::kRounds;
      const int round = static_cast<int>(pass % Reduction::kRounds);
      Vector weights[kTaps];
      QUERN_UNROLL for (int kx = 0; kx < kTaps; ++kx) weights[kx] =
          reduction.Weight(((first_tap + ky) * kTaps + kx) * Reduction::kRounds + round, channel);
      const float* pair = sources[ky] + channel;
      _Pragma("GCC unroll 32") for (int i = 0; i < kInputs; ++i) {
        if (i > 0 && i % 2 == 0) pair = Opaque(pair + 2 * in_step);
        if (kPadded &&
            ((i < kTaps - 1 && i < inside.begin) || (i > kInputs - kTaps && i >= inside.end)))
          continue;
        const Vector value = Reduction::Value(Whole(), pair + i % 2 * in_step, round);
        QUERN_UNROLL for (int p = 0; p < kSlidingPixels; ++p) {
          const int kx = i - p * kStride;
          if (kx >= 0 && kx < kTaps) results[p] = reduction.Step(results[p], value, weights[kx]);
        }
      }
    }
    reduction.StoreRow(results, output + channel, out_step, x, channel);
  }
}

// Returns false, having done nothing, if the window or the image is of another kind.
template <int kTaps, int kStride, typename Reduction>
bool Slide(const Row& row, const Reduction& reduction, sdk::Range columns) {
  const sdk::WindowAxis& axis = row.window.x;
  if (axis.taps != kTaps || axis.stride != kStride || axis.dilation != 1 ||
      row.y_taps.size() > kTaps || columns.size() < kSlidingPixels || row.out.channels < kLanes ||
      axis.pad_begin >= kTaps || axis.Position(columns.end - 1, 0) >= row.in.width) {
    return false;
  }
  // The last tile overlaps the one before it.
  for (int64_t next = columns.begin; next < columns.end; next += kSlidingPixels) {
    const int64_t x = std::min(next, columns.end - kSlidingPixels), first = axis.Position(x, 0);
    const bool padded = first < 0 || axis.Position(x + kSlidingPixels - 1, kTaps) > row.in.width;
    (padded ? SlideTile<kTaps, kStride, true, Reduction>
            : SlideTile<kTaps, kStride, false, Reduction>)(row, reduction, x,
                                                           {-first, row.in.width - first});
  }
  return true;
}

template <typename Geometry>
Row RowOf(const Geometry& geometry, WindowInput input, float* output, int64_t y) {
  return {geometry.input,
          geometry.output,
          geometry.window,
          input,
          output,
          y,
          geometry.window.y.TapsWithin(y, 0, geometry.input.height)};
}

template <typename Reduction>
void Sweep(const Row& row, const Reduction& reduction, sdk::Range columns) {
  constexpr int kPixels = 4;
  const sdk::Window& window = row.window;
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

template <typename Rounds>
void SweepGroups(const sdk::Convolution& convolution, const DepthwiseOperands& operands,
                 WindowInput input, float* output, int64_t y, sdk::Range columns) {
  const sdk::Image& addend = convolution.addend;
  const Depthwise<Rounds> filter{
      {},
      operands.filter,
      operands.bias,
      operands.addend ? operands.addend + y * addend.row_stride : nullptr,
      sdk::RoundUp(convolution.output.channels, kLanes),
      addend.pixel_stride,
      convolution.epilogue.clamp};
  const Row row = RowOf(convolution, input, output, y);
  if (Slide<3, 1>(row, filter, columns) || Slide<3, 2>(row, filter, columns)) return;
  if constexpr (Rounds::kRounds == 1) {
    if (Slide<5, 1>(row, filter, columns) || Slide<5, 2>(row, filter, columns) ||
        Slide<7, 1>(row, filter, columns)) {
      return;
    }
  }
  Sweep(row, filter, columns);
}

}  // namespace

void SweepDepthwise(const sdk::Convolution& convolution, const DepthwiseOperands& operands,
                    WindowInput input, float* output, int64_t y, sdk::Range columns) {
  const int64_t group = convolution.group_inputs();
  auto sweep = group == 1 ? SweepGroups<OneRound> : SweepGroups<GroupRounds<kLanes>>;
  if (group == 4) sweep = SweepGroups<GroupRounds<4>>;
  if (group == 8) sweep = SweepGroups<GroupRounds<std::min<int>(8, kLanes)>>;
  sweep(convolution, operands, input, output, y, columns);
}

void SweepPooling(const sdk::Pooling& pooling, WindowInput input, float* output, int64_t y,
                  sdk::Range columns) {
  const Row row = RowOf(pooling, input, output, y);
  if (pooling.mode != sdk::Pooling::Mode::kMax) {
    Sweep(row, Average{{}, pooling, pooling.Divisor(pooling.window.y, y, pooling.input.height)},
          columns);
  } else if (!Slide<3, 1>(row, Largest(), columns) && !Slide<3, 2>(row, Largest(), columns)) {
    Sweep(row, Largest(), columns);
  }
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(SweepDepthwise);
HWY_EXPORT(SweepPooling);

void SweepDepthwise(const sdk::Convolution& convolution, const DepthwiseOperands& operands,
                    WindowInput input, float* output, int64_t y, sdk::Range columns) {
  HWY_DYNAMIC_DISPATCH(SweepDepthwise)(convolution, operands, input, output, y, columns);
}

void SweepPooling(const sdk::Pooling& pooling, WindowInput input, float* output, int64_t y,
                  sdk::Range columns) {
  HWY_DYNAMIC_DISPATCH(SweepPooling)(pooling, input, output, y, columns);
}

}  // namespace quern::cpu
#endif
