// Prints the GFLOP/s of one core doing nothing but float32 multiply-adds: the best of some bursts.
#include <algorithm>
#include <chrono>
#include <iostream>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "test/bench/fma_peak.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace quern::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Returns how many operations it did.
double Burst(volatile float& sink) {
  // Enough sums to hide the latency.
  constexpr int kSums = 12, kSteps = 1'000'000;
  const hn::ScalableTag<float> floats;
  const auto factor = hn::Set(floats, sink);
  hn::Vec<decltype(floats)> sums[kSums];
  for (auto& sum : sums) sum = hn::Set(floats, sink);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) sink = hn::ReduceSum(floats, sum);
  return 2.0 * kSums * kSteps * static_cast<double>(hn::Lanes(floats));
}

}  // namespace quern::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quern {

HWY_EXPORT(Burst);

double PeakFlops() {
  volatile float sink = 0;
  double best = 0;
  for (int burst = 0; burst < 100; ++burst) {
    const auto start = std::chrono::steady_clock::now();
    const double operations = HWY_DYNAMIC_DISPATCH(Burst)(sink);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, operations / elapsed.count());
  }
  return best;
}

}  // namespace quern

int main() { std::cout << quern::PeakFlops() / 1e9 << '\n'; }
#endif
