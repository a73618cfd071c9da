// Cook-Toom at the points 0, +-p, ... and infinity. With M(x) the product of (x - a) over the
// finite points, the input transform at a has the coefficients of M(x) / (x - a), the filter
// transform evaluates the filter at a and divides by M'(a), and the output transform weighs a by
// its powers. The pair +-p shares its even and odd halves, which nearly halves the work.
#include "plugins/cpu/convolution/winograd_transforms.h"

#include <array>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/convolution/winograd_transforms.cc"
#include "hwy/foreach_target.h"
#include "plugins/cpu/common/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

template <int kOutputs>
struct Coefficients {
  static constexpr int kPairs = kOutputs / 2;
  using Polynomial = std::array<double, kPairs + 1>;

  constexpr Coefficients() {
    // Points whose product is 1 keep the coefficients, and so the rounding errors, small.
    constexpr double kRoot2 = std::numbers::sqrt2;
    constexpr double kPoints[3][3] = {{1}, {kRoot2 / 2, kRoot2}, {1, 2, 0.5}};
    const double* points = kPoints[kPairs - 1];
    for (int i = 0; i <= kPairs; ++i) {
      Polynomial& product = without[i];
      product[0] = 1;
      for (int j = 0; j < kPairs; ++j) {
        if (j == i) continue;
        for (int d = kPairs; d >= 0; --d) {
          product[d] = (d > 0 ? product[d - 1] : 0) - points[j] * points[j] * product[d];
        }
      }
    }
    for (int i = 0; i < kPairs; ++i) {
      powers[i][0] = 1;
      for (int d = 1; d <= kOutputs; ++d) powers[i][d] = powers[i][d - 1] * points[i];
      for (int d = kPairs; d >= 0; --d) slopes[i] = slopes[i] * powers[i][2] + without[i][d];
      slopes[i] *= 2 * powers[i][2];
    }
  }

  // In x^2, the product of (x^2 - p^2) over every pair but the one indexed. The last has them all.
  std::array<Polynomial, kPairs + 1> without{};
  std::array<std::array<double, kOutputs + 1>, kPairs> powers{};
  // M'(p), which is also M'(-p).
  std::array<double, kPairs> slopes{};
};

// In one dimension. The points are ordered 0, p, -p, ..., infinity.
template <int kOutputs>
struct Transform {
  static constexpr int kPoints = kOutputs + 2, kPairs = kOutputs / 2;
  static constexpr Coefficients<kOutputs> kTable{};

  // The factor is a constant once the loops are unrolled.
  static HWY_INLINE Vector AddScaled(Vector sum, double factor, Vector value) {
    if (factor == 1) return hn::Add(sum, value);
    if (factor == -1) return hn::Sub(sum, value);
    return hn::MulAdd(Splat(static_cast<float>(factor)), value, sum);
  }
  static HWY_INLINE Vector Scaled(double factor, Vector value) {
    return factor == 1 ? value : hn::Mul(Splat(static_cast<float>(factor)), value);
  }
  // Every second value, weighed by the coefficients of a monic polynomial.
  static HWY_INLINE Vector Combine(int polynomial, int degree, const Vector* values) {
    Vector sum = values[ptrdiff_t{2} * degree];
    QUERN_UNROLL for (ptrdiff_t d = 0; d < degree; ++d) {
      sum = AddScaled(sum, kTable.without[polynomial][d], values[2 * d]);
    }
    return sum;
  }

  struct Filter {
    static constexpr int kFrom = 3, kTo = kPoints;
    static HWY_INLINE void Apply(const Vector* taps, Vector* points) {
      points[0] = Scaled(1 / kTable.without[kPairs][0], taps[0]);
      QUERN_UNROLL for (int i = 0; i < kPairs; ++i) {
        const Vector even = AddScaled(taps[0], kTable.powers[i][2], taps[2]);
        const double point = kTable.powers[i][1], scale = 1 / kTable.slopes[i];
        points[2 * i + 1] = Scaled(scale, AddScaled(even, point, taps[1]));
        points[2 * i + 2] = Scaled(scale, AddScaled(even, -point, taps[1]));
      }
      points[kPoints - 1] = taps[2];
    }
  };
  struct Taps {
    static constexpr int kFrom = kPoints, kTo = 3;
    static HWY_INLINE void Apply(const Vector* points, Vector* taps) {
      taps[0] = Scaled(kTable.without[kPairs][0], points[0]);
      taps[1] = Scaled(kTable.slopes[0] / (2 * kTable.powers[0][1]), hn::Sub(points[1], points[2]));
      taps[2] = points[kPoints - 1];
    }
  };
  struct Input {
    static constexpr int kFrom = kPoints, kTo = kPoints;
    static HWY_INLINE void Apply(const Vector* pixels, Vector* points) {
      points[0] = Combine(kPairs, kPairs, pixels);
      QUERN_UNROLL for (int i = 0; i < kPairs; ++i) {
        const Vector odd = Combine(i, kPairs - 1, pixels + 1);
        const Vector even = Combine(i, kPairs - 1, pixels + 2);
        points[2 * i + 1] = AddScaled(even, kTable.powers[i][1], odd);
        points[2 * i + 2] = AddScaled(even, -kTable.powers[i][1], odd);
      }
      points[kPoints - 1] = Combine(kPairs, kPairs, pixels + 1);
    }
  };
  struct Output {
    static constexpr int kFrom = kPoints, kTo = kOutputs;
    static HWY_INLINE void Apply(const Vector* points, Vector* pixels) {
      QUERN_UNROLL for (int i = 0; i < kPairs; ++i) {
        const Vector halves[] = {hn::Add(points[2 * i + 1], points[2 * i + 2]),
                                 hn::Sub(points[2 * i + 1], points[2 * i + 2])};
        QUERN_UNROLL for (int d = 0; d < kOutputs; ++d) {
          pixels[d] = i == 0 ? Scaled(kTable.powers[i][d], halves[d % 2])
                             : AddScaled(pixels[d], kTable.powers[i][d], halves[d % 2]);
        }
      }
      pixels[0] = hn::Add(pixels[0], points[0]);
      pixels[kOutputs - 1] = hn::Add(pixels[kOutputs - 1], points[kPoints - 1]);
    }
  };
};

// Down the columns and then along the rows. load(x, values) fills a column, and store(y, values)
// takes a row.
template <typename Step, typename Load, typename Store>
HWY_INLINE void InTwoDimensions(Load load, Store store) {
  Vector halfway[Step::kTo][Step::kFrom], from[Step::kFrom], to[Step::kTo];
  for (int x = 0; x < Step::kFrom; ++x) {
    load(x, from);
    Step::Apply(from, to);
    QUERN_UNROLL for (int y = 0; y < Step::kTo; ++y) halfway[y][x] = to[y];
  }
  for (int y = 0; y < Step::kTo; ++y) {
    Step::Apply(halfway[y], to);
    store(y, to);
  }
}

// Calls body(value, address) for each value and evenly spaced addresses.
template <size_t kCount, typename T, typename Body>
HWY_INLINE void Walk(Vector (&values)[kCount], T* address, int64_t step, Body body) {
  QUERN_UNROLL for (Vector& value : values) {
    body(value, address);
    address = Opaque(address + step);
  }
}

// Reads a square of points that are `stride` apart in row-major order.
HWY_INLINE auto PointLoader(const float* first, int64_t stride) {
  return [=](int x, auto& values) HWY_ATTR {
    Walk(values, first + x * stride, std::ssize(values) * stride,
         [](Vector& value, const float* from) HWY_ATTR { value = Whole().Load(from); });
  };
}

HWY_INLINE auto PointStorer(float* first, int64_t stride) {
  return [=](int y, auto& values) HWY_ATTR {
    Walk(values, Opaque(first + y * std::ssize(values) * stride), stride,
         [](Vector value, float* to) HWY_ATTR { Whole().Store(value, to); });
  };
}

template <int kOutputs>
HWY_FLATTEN void TransformFilter(const float* taps, int64_t count, float* points,
                                 int64_t point_stride) {
  for (int64_t c = 0; c < count; c += kLanes)
    InTwoDimensions<typename Transform<kOutputs>::Filter>(PointLoader(taps + c, count),
                                                          PointStorer(points + c, point_stride));
}

// Only a filter's corners come back exactly. Another tap that is within rounding of a round number
// is set to it, since the difference shows in 0 times infinity, and in 1 times the lowest float.
HWY_INLINE void RestoreRoundTaps(float* taps, int64_t tap_stride) {
  Vector total = Splat(0);
  for (int64_t tap = 0; tap < 9; ++tap)
    total = hn::Add(total, hn::Abs(Whole().Load(taps + tap * tap_stride)));
  const Vector noise = hn::Mul(total, Splat(0x1p-21F)), rounder = hn::Mul(total, Splat(0x1p12F));
  for (int64_t tap : {1, 3, 4, 5, 7}) {
    const Vector weight = Whole().Load(taps + tap * tap_stride);
    const Vector round = hn::Sub(hn::Add(weight, rounder), rounder);
    Whole().Store(hn::IfThenElse(hn::Lt(hn::AbsDiff(weight, round), noise), round, weight),
                  taps + tap * tap_stride);
  }
}

template <int kOutputs>
HWY_FLATTEN void RecoverTaps(const float* points, int64_t point_stride, int64_t count, float* taps,
                             int64_t tap_stride) {
  for (int64_t c = 0; c < count; c += kLanes) {
    InTwoDimensions<typename Transform<kOutputs>::Taps>(PointLoader(points + c, point_stride),
                                                        PointStorer(taps + c, tap_stride));
    RestoreRoundTaps(taps + c, tap_stride);
  }
}

template <int kOutputs>
HWY_FLATTEN float TransformInput(const float* const* pixels, int64_t channels, float* points,
                                 int64_t point_stride) {
  Peak peak;
  ForEachVector(channels, [=, &peak](auto access, int64_t c) HWY_ATTR {
    Vector squares = Splat(0);
    const auto load = [=, &squares](int x, auto& values) HWY_ATTR {
      // Each column has a sum of its own, so that no long chain of additions sets the pace.
      Vector column = Splat(0);
      QUERN_UNROLL for (int y = 0; y < kOutputs + 2; ++y) {
        values[y] = access.Load(pixels[y * (kOutputs + 2) + x] + c);
        column = hn::MulAdd(values[y], values[y], column);
      }
      squares = hn::Add(squares, column);
    };
    InTwoDimensions<typename Transform<kOutputs>::Input>(load,
                                                         PointStorer(points + c, point_stride));
    peak.Include(squares);
  });
  return peak.Value();
}

template <int kOutputs>
HWY_FLATTEN void TransformOutput(const WinogradOutputTile& shared) {
  const WinogradOutputTile tile = shared;
  const bool plain = tile.width == kOutputs && tile.addend.first == nullptr;
  ForEachVector(tile.channels, [&](auto access, int64_t c) HWY_ATTR {
    const Vector bias = tile.bias != nullptr ? access.Load(tile.bias + c) : Splat(0);
    const auto finish = [&](Vector value, float* to) HWY_ATTR {
      access.Store(Clamped(hn::Add(value, bias), tile.clamp), to);
    };
    const auto store = [&](int y, auto& values) HWY_ATTR {
      if (y >= tile.height) return;
      float* row = tile.output.first + y * tile.output.row_stride + c;
      if (plain) {
        Walk(values, row, tile.output.pixel_stride, finish);
        return;
      }
      const float* addend =
          tile.addend.first ? tile.addend.first + y * tile.addend.row_stride + c : nullptr;
      QUERN_UNROLL for (int x = 0; x < kOutputs; ++x) {
        if (x >= tile.width) break;
        const Vector sum =
            addend ? hn::Add(values[x], access.Load(addend + x * tile.addend.pixel_stride))
                   : values[x];
        finish(sum, row + x * tile.output.pixel_stride);
      }
    };
    InTwoDimensions<typename Transform<kOutputs>::Output>(
        PointLoader(tile.products + c, tile.point_stride), store);
  });
}

template <int kOutputs>
constexpr WinogradTransforms kTransforms{TransformFilter<kOutputs>, RecoverTaps<kOutputs>,
                                         TransformInput<kOutputs>, TransformOutput<kOutputs>};

}  // namespace

WinogradTransforms WinogradTransformsFor(int64_t m) {
  return m == 2 ? kTransforms<2> : m == 4 ? kTransforms<4> : kTransforms<6>;
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(WinogradTransformsFor);
WinogradTransforms WinogradTransformsFor(int64_t m) {
  return HWY_DYNAMIC_DISPATCH(WinogradTransformsFor)(m);
}

}  // namespace quern::cpu
#endif
