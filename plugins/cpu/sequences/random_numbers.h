#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "plugins/cpu/algorithms.h"

namespace quern::cpu {

// The numbers of one run of a Random. Each follows from the seed and its position alone, so every
// algorithm gives the same ones, on any number of threads.
class RandomNumbers {
 public:
  struct Settings {
    explicit Settings(const Problem& problem)
        : seed(problem.operations[0].Floats("seed")),
          is_normal(problem.operations[0].Text("distribution") == "NORMAL") {
      const QuernDataType type = problem.output().data_type;
      digits = type == QUERN_FLOAT64   ? 53
               : type == QUERN_FLOAT32 ? 24
               : type == QUERN_FLOAT16 ? 11
                                       : 8;
    }

    // It is empty if each run is to differ.
    std::vector<double> seed;
    bool is_normal;
    // Those of the mantissa. With more, a uniform number could round up to 1.
    int digits;
  };

  explicit RandomNumbers(const Settings& settings)
      : origin_(
            Mixed(settings.seed.empty() ? FreshSeed() : std::bit_cast<uint64_t>(settings.seed[0]))),
        is_normal_(settings.is_normal),
        digits_(is_normal_ ? 53 : settings.digits),
        unit_(std::ldexp(1.0, -digits_)) {}

  // The numbers at an even position and at the next. Normal ones come by Box and Muller's method.
  std::array<double, 2> PairAt(int64_t position) const {
    const double first = Uniform(position), second = Uniform(position + 1);
    if (!is_normal_) return {first, second};
    const double radius = std::sqrt(-2 * std::log(1 - first)),
                 angle = std::numbers::pi * (2 * second - 1);
    return {radius * std::cos(angle), radius * std::sin(angle)};
  }

 private:
  static uint64_t FreshSeed() {
    thread_local std::mt19937_64 seeds(std::random_device{}());
    return seeds();
  }

  // This and the step between positions make up the generator SplitMix64.
  static uint64_t Mixed(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
  }

  double Uniform(int64_t position) const {
    const uint64_t bits =
        Mixed(origin_ + static_cast<uint64_t>(position + 1) * 0x9E3779B97F4A7C15U);
    return static_cast<double>(static_cast<int64_t>(bits >> (64 - digits_))) * unit_;
  }

  uint64_t origin_;
  bool is_normal_;
  int digits_;
  double unit_;
};

}  // namespace quern::cpu
