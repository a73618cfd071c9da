#include "test/emulated_gpu/device_code.h"

#include <cmath>

namespace {

double InverseErfc(double value) {
  if (!(value > 0 && value < 2)) return value == 0 ? INFINITY : value == 2 ? -INFINITY : NAN;
  double low = -30, high = 30;
  for (int i = 0; i < 80; ++i) {
    const double middle = (low + high) / 2;
    (std::erfc(middle) > value ? low : high) = middle;
  }
  return high;
}

}  // namespace

float erfinvf(float x) { return static_cast<float>(InverseErfc(1.0 - x)); }
float erfcinvf(float x) { return static_cast<float>(InverseErfc(x)); }
