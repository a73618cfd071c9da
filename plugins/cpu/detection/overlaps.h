#pragma once

#include <algorithm>
#include <cstdint>

namespace quern::cpu {

struct Box {
  Box(const float* given, bool centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = given[axis], b = given[axis + 2];
      low[axis] = centered ? a - b / 2 : std::min(a, b);
      high[axis] = centered ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  float IntersectionOverUnion(const Box& other) const {
    const auto shared = [&](int axis) {
      return std::max(
          0.0F, std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]));
    };
    const float intersection = shared(0) * shared(1);
    return intersection > 0 ? intersection / (area() + other.area() - intersection) : 0;
  }

  float low[2], high[2];
};

// Boxes with an array for each of their edges, so that a vector holds one edge of many.
struct BoxColumns {
  static constexpr int64_t kArrays = 4;

  void Add(const Box& box) {
    for (int axis = 0; axis < 2; ++axis) {
      low(axis)[count] = box.low[axis];
      high(axis)[count] = box.high[axis];
    }
    ++count;
  }
  float* low(int64_t axis) const { return arrays + axis * capacity; }
  float* high(int64_t axis) const { return arrays + (2 + axis) * capacity; }

  float* arrays;
  int64_t capacity, count = 0;
};

// Whether box.IntersectionOverUnion(other) > threshold for some other, with the same rounding.
bool OverlapsAny(const Box& box, const BoxColumns& others, float threshold);

}  // namespace quern::cpu
