// A rough machine, good only for ranking this plugin's candidates until they are timed.
#pragma once

#include <algorithm>

#include "plugins/sdk/problem.h"

namespace quern::cpu {

inline constexpr double kCyclesPerSecond = 3e9;
// For one core, from memory. A model's weights are seldom still cached when their layer comes up.
inline constexpr double kWeightBytesPerCycle = 4;

// A run makes way for a shorter one only between tasks, so none should take longer.
inline constexpr double kMaxTaskCycles = 15e6;

// For work that is cut into equal tasks.
inline double Seconds(double cycles, int64_t tasks, int64_t workers) {
  const auto rounds = static_cast<double>(sdk::CeilDiv(tasks, workers));
  return cycles / static_cast<double>(tasks) * rounds / kCyclesPerSecond;
}

// A product that cannot overflow.
template <typename... Factors>
double Product(Factors... factors) {
  return (static_cast<double>(factors) * ...);
}

}  // namespace quern::cpu
