#include "graph/mge/open_axes.h"

namespace quern::mge {
namespace {

// Which axes change together with the one in question. A batch, for one, is shared by all inputs.
enum class Company { kNone, kSamePlaceAndExtent, kSameExtent };

InputShapes WithExtent(InputShapes shapes, size_t input, size_t axis, Company company,
                       int64_t extent) {
  const int64_t traced = std::exchange(shapes[input][axis], extent);
  if (company == Company::kNone) return shapes;
  for (Dims& shape : shapes) {
    for (size_t other = 0; other < shape.size(); ++other) {
      if (shape[other] == traced && (company == Company::kSameExtent || other == axis))
        shape[other] = extent;
    }
  }
  return shapes;
}

}  // namespace

InputShapes FindOpenAxes(const InputShapes& traced, int64_t max_trials,
                         absl::FunctionRef<bool(const InputShapes&)> fits) {
  const auto passes = [&](const InputShapes& shapes) { return --max_trials >= 0 && fits(shapes); };
  const auto can_change = [&](size_t input, size_t axis) {
    const int64_t extent = traced[input][axis];
    for (Company company : {Company::kNone, Company::kSamePlaceAndExtent, Company::kSameExtent}) {
      if (passes(WithExtent(traced, input, axis, company, 2 * extent)) ||
          // An extent of 1 broadcasts against any other, so it would prove nothing.
          (extent >= 4 && passes(WithExtent(traced, input, axis, company, extent / 2)))) {
        return true;
      }
    }
    return false;
  };
  InputShapes open = traced;
  for (size_t input = 0; input < traced.size(); ++input) {
    for (size_t axis = 0; axis < traced[input].size() && max_trials > 0; ++axis) {
      if (!can_change(input, axis)) continue;
      open[input][axis] = kOpen;
      // Some of Quern's operators must know an extent when the model is loaded.
      if (!passes(open)) open[input][axis] = traced[input][axis];
    }
  }
  return open;
}

}  // namespace quern::mge
