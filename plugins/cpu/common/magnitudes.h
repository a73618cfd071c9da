#pragma once

#include <cstdint>
#include <span>

namespace quern::cpu {

// NaN if any of the values is, and 0 if there are none.
float LargestMagnitude(std::span<const float> values);
int64_t CountWithMagnitude(std::span<const float> values, float magnitude);

}  // namespace quern::cpu
