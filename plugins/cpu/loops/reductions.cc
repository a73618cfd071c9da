#include <algorithm>
#include <limits>
#include <type_traits>

#include "plugins/cpu/loops/elements.h"
#include "plugins/cpu/loops/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "plugins/cpu/loops/reductions.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quern::cpu::HWY_NAMESPACE {
namespace {

using Mode = sdk::Reducer::Mode;

template <typename T, Mode kMode>
struct Reduce {
  static constexpr bool kCompares = kMode == Mode::kMax || kMode == Mode::kMin;
  static constexpr bool kIsFloat = std::is_floating_point_v<T>;
  // Floats are summed in double precision. Integers wrap, except that a mean needs the whole sum.
  using Total = std::conditional_t<
      kCompares, T,
      std::conditional_t<
          kIsFloat, double,
          std::conditional_t<sizeof(T) == 8 || kMode == Mode::kMean, uint64_t, uint32_t>>>;

  static constexpr Total Identity() {
    using Limits = std::numeric_limits<Total>;
    if constexpr (kCompares && kIsFloat)
      return kMode == Mode::kMax ? -Limits::infinity() : Limits::infinity();
    if constexpr (kCompares) return kMode == Mode::kMax ? Limits::lowest() : Limits::max();
    return kMode == Mode::kProduct ? 1 : 0;
  }
  static HWY_INLINE Total Combine(Total a, Total b) {
    if constexpr (kCompares) {
      // NaN spreads. With one choice instead of two, the compiler never resorts to a branch.
      // NOLINTNEXTLINE(misc-redundant-expression)
      return ((kMode == Mode::kMax ? a > b : a < b) | (a != a)) ? a : b;
    } else {
      return kMode == Mode::kProduct ? a * b : a + b;
    }
  }
  static HWY_INLINE Total With(Total total, T element) {
    const auto term = static_cast<Total>(element);  // NOLINT(bugprone-signed-char-misuse)
    if constexpr (kMode == Mode::kSumOfSquares) return total + term * term;
    return Combine(total, term);
  }

  // Separate totals for neighbouring elements let the loop run on vectors.
  static constexpr int64_t kStrands = std::min<int64_t>(64, HWY_MAX_BYTES / sizeof(Total) * 4);

  static constexpr int64_t kLongRun = 24;

  static HWY_INLINE Total OfRun(const T* run, int64_t length) {
    int64_t done = 0;
    Total strands[kStrands];
    for (Total& strand : strands) strand = Identity();
    for (; done + kStrands <= length; done += kStrands) {
      for (int64_t i = 0; i < kStrands; ++i) strands[i] = With(strands[i], run[done + i]);
    }
    for (int64_t i = 0; done + i < length; ++i) strands[i] = With(strands[i], run[done + i]);
    return Fold<kStrands>(strands);
  }

  template <int64_t kCount>
  static HWY_INLINE Total Fold(Total* strands) {
    if constexpr (kCount == 1) {
      return strands[0];
    } else {
      for (int64_t i = 0; i < kCount / 2; ++i)
        strands[i] = Combine(strands[i], strands[kCount / 2 + i]);
      return Fold<kCount / 2>(strands);
    }
  }

  static void Start(void* totals, int64_t count) {
    std::fill_n(static_cast<Total*>(totals), count, Identity());
  }

  static void Include(const ReduceLoops::Lines& lines, void* untyped, int64_t count) {
    const auto [start, length, along, across] = lines;
    const auto* input = static_cast<const T*>(start);
    auto* totals = static_cast<Total*>(untyped);
    if (along == 1 && length >= kLongRun) {
      for (int64_t i = 0; i < count; ++i)
        totals[i] = Combine(totals[i], OfRun(input + i * across, length));
      return;
    }
    if (along == 1) {
      // Neighbouring totals are independent, so short runs are taken an element of each at a time.
      for (int64_t j = 0; j < length; ++j) {
        QUERN_INDEPENDENT for (int64_t i = 0; i < count; ++i) totals[i] =
            With(totals[i], input[i * across + j]);
      }
      return;
    }
    int64_t row = 0;
    // Several rows at a time spare most loads and stores of the totals. But the compiler turns a
    // chain of tests for NaN into branches.
    for (; !(kCompares && kIsFloat) && row + 4 <= length; row += 4) {
      const T *a = input + row * along, *b = a + along, *c = b + along, *d = c + along;
      QUERN_INDEPENDENT for (int64_t i = 0; i < count; ++i) totals[i] =
          With(With(With(With(totals[i], a[i]), b[i]), c[i]), d[i]);
    }
    for (; row < length; ++row) {
      QUERN_INDEPENDENT for (int64_t i = 0; i < count; ++i) totals[i] =
          With(totals[i], input[row * along + i]);
    }
  }

  static void Merge(const void* others, void* untyped, int64_t count) {
    auto* totals = static_cast<Total*>(untyped);
    for (int64_t i = 0; i < count; ++i)
      totals[i] = Combine(totals[i], static_cast<const Total*>(others)[i]);
  }

  static void Finish(const void* totals, int64_t count, int64_t terms, void* output,
                     int64_t stride) {
    for (int64_t i = 0; i < count; ++i) {
      const Total total = static_cast<const Total*>(totals)[i];
      T& result = static_cast<T*>(output)[i * stride];
      if constexpr (kMode != Mode::kMean) {
        result = static_cast<T>(total);
      } else if constexpr (kIsFloat) {
        result = static_cast<T>(total / static_cast<double>(terms));
      } else {
        result = static_cast<T>(static_cast<int64_t>(total) / std::max<int64_t>(terms, 1));
      }
    }
  }

  static constexpr ReduceLoops kLoops = {Start, Include, Merge, Finish};
};

template <typename T>
std::optional<ReduceLoops> FindFor(Mode mode) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (mode == Mode::kMax) return Reduce<T, Mode::kMax>::kLoops;
    if (mode == Mode::kMin) return Reduce<T, Mode::kMin>::kLoops;
    if (mode == Mode::kSum) return Reduce<T, Mode::kSum>::kLoops;
    if (mode == Mode::kProduct) return Reduce<T, Mode::kProduct>::kLoops;
    if (mode == Mode::kSumOfSquares) return Reduce<T, Mode::kSumOfSquares>::kLoops;
    // The sum of 64-bit integers needs more than 64 bits.
    if constexpr (std::is_floating_point_v<T> || sizeof(T) < 8)
      return Reduce<T, Mode::kMean>::kLoops;
  }
  return std::nullopt;
}

}  // namespace

std::optional<ReduceLoops> FindReduceLoops(Mode mode, QuernDataType type) {
  return WithElementType(type, [mode]<typename T>(T) { return FindFor<T>(mode); });
}

}  // namespace quern::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern::cpu {

HWY_EXPORT(FindReduceLoops);
std::optional<ReduceLoops> FindReduceLoops(sdk::Reducer::Mode mode, QuernDataType type) {
  return HWY_DYNAMIC_DISPATCH(FindReduceLoops)(mode, type);
}

}  // namespace quern::cpu
#endif
