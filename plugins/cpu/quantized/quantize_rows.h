// The two passes of a dynamic quantization.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace quern::cpu {

// The range of some floats and of zero. A NaN among them becomes `high`, and stays.
struct ValueRange {
  void Include(float value) {
    if (value < low) low = value;
    if (value > high || std::isnan(value)) high = value;
  }

  float low = 0, high = 0;
};

// Spreads a range over uint8.
struct ByteRounding {
  explicit ByteRounding(ValueRange range)
      : scale(range.high == range.low ? 1 : (range.high - range.low) / 255),
        zero_point(Saturated(std::nearbyint(-range.low / scale))) {}

  uint8_t operator()(float value) const {
    return Saturated(std::nearbyint(value / scale) + static_cast<float>(zero_point));
  }
  // NaN gives 0.
  static uint8_t Saturated(float steps) {
    return steps > 0 ? static_cast<uint8_t>(std::min(steps, 255.0F)) : 0;
  }

  float scale;
  uint8_t zero_point;
};

ValueRange FindValueRange(const float* values, int64_t count);
// The values must lie in the range that the rounding was made for.
void RoundToBytes(ByteRounding rounding, const float* values, int64_t count, uint8_t* bytes);

}  // namespace quern::cpu
