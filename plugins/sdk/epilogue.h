#pragma once

#include <limits>
#include <optional>

#include "plugins/sdk/problem.h"

namespace quern::sdk {

// Identity, ReLU or ReLU6, among others. NaN passes through.
struct Clamp {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool IsIdentity() const { return low == Clamp().low && high == Clamp().high; }
  template <typename T>
  constexpr T operator()(T value) const {
    value = value < low ? low : value;
    return value > high ? high : value;
  }
};

template <typename T>
constexpr T HardSwish(T x) {
  // Dividing first, it cannot overflow.
  return x * (Clamp{0, 6}(x + 3) / 6);
}

// What follows a product: clamp(product + bias[channel] + addend). The indices are into the
// problem's tensors, and -1 if absent.
struct Epilogue {
  // Contiguous.
  int64_t bias = -1;
  // Broadcasts to the output.
  int64_t addend = -1;
  Clamp clamp;
  // The index of the first operation that it does not cover.
  size_t end = 1;

  // Reads as many of the operations after a product as have this form. The product may have had a
  // bias of its own. Empty if that one is not contiguous.
  static std::optional<Epilogue> Parse(const Problem& problem, size_t product, int64_t channel_axis,
                                       int64_t bias);
};

}  // namespace quern::sdk
