// The operators in float64, written from their definitions. It shares no code with any plugin.
#pragma once

#include <vector>

#include "graph/ir/problem.h"

namespace quern::conformance {

// Dense and row-major.
struct Array {
  explicit Array(Dims extents = {})
      : shape(std::move(extents)),
        values(ElementCount(shape)),
        magnitudes(values.size()),
        window_magnitudes(values.size()) {}

  // Broadcasts: `index` may have more axes, and any position on an axis of extent 1.
  size_t Locate(const Dims& index) const {
    size_t offset = 0;
    for (size_t axis = 0, skip = index.size() - shape.size(); axis < shape.size(); ++axis) {
      offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : index[skip + axis]);
    }
    return offset;
  }
  double operator[](const Dims& index) const { return values[Locate(index)]; }
  // To the nearest value that the type holds.
  void Set(size_t position, double value);

  DataType type;
  Dims shape;
  // For a quantized type, the stored integers.
  std::vector<double> values;
  // The size of the finite terms that went into each value, which rounding errors scale with.
  std::vector<double> magnitudes;
  // After a convolution, the sum of each value's weights' magnitudes times the largest input in its
  // window. Otherwise 0.
  std::vector<double> window_magnitudes;
};

// Calls body(index) in row-major order.
template <typename Body>
void ForEachIndex(const Dims& shape, Body body) {
  Dims index(shape.size());
  for (int64_t left = ElementCount(shape); left > 0; --left) {
    body(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

// The nearest value that the type holds.
double Representable(DataType type, double value);

Array Evaluate(const Problem& problem, std::vector<Array> inputs);

}  // namespace quern::conformance
