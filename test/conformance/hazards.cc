#include "test/conformance/hazards.h"

#include <cmath>
#include <limits>

namespace quern::conformance {
namespace {

// A box that takes in all of axis 1, where an image has its channels.
void ScaleBox(Array& array, double factor, int64_t longest_side, std::mt19937_64& random) {
  Dims first(array.shape.size()), sides = array.shape;
  for (size_t axis = 0; axis < sides.size(); ++axis) {
    if (axis == 1) continue;
    const int64_t extent = array.shape[axis], longest = std::min(extent, longest_side);
    // The larger of two draws, so that most boxes hold a whole window.
    sides[axis] = 1 + static_cast<int64_t>(std::max(random() % longest, random() % longest));
    first[axis] = static_cast<int64_t>(random() % (extent - sides[axis] + 1));
  }
  ForEachIndex(sides, [&](Dims index) {
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] += first[axis];
    const size_t at = array.Locate(index);
    array.Set(at, array.values[at] * factor);
  });
}

}  // namespace

std::string_view PlantHazard(Array& array, bool may_be_extreme, std::mt19937_64& random) {
  const bool half = array.type == DataType::kFloat16;
  const auto plant = [&](double value) { array.Set(random() % array.values.size(), value); };
  switch (random() % 8) {
    case 0:
      ScaleBox(array, 0, 12, random);
      return "a hole of zeros";
    case 1:
      ScaleBox(array, std::pow(0.1, static_cast<double>(1 + random() % 5)), 12, random);
      return "a faint region";
    case 2:
      ScaleBox(array, half ? 30 : 1e6, 1, random);
      return "an outlying pixel";
    case 3:
      plant(half ? -1000 : may_be_extreme ? std::numeric_limits<float>::lowest() : -1e30);
      return "a huge element";
    case 4:
      plant(NAN);
      return "NaN";
    case 5:
      plant(-INFINITY);
      return "a negative infinity";
    case 6:
      plant(-INFINITY);
      plant(INFINITY);
      return "both infinities";
    default:
      for (size_t i = 0; i < array.values.size(); ++i)
        array.Set(i, array.values[i] * (half ? 1e-5 : 1e-39));
      return "subnormals";
  }
}

}  // namespace quern::conformance
