// The values that ordinary random inputs lack, and that fast algorithms get wrong.
#pragma once

#include <random>
#include <string_view>

#include "test/conformance/reference.h"

namespace quern::conformance {

// Plants a hole, an outlier, NaN, infinities or subnormals in an array of floats, and says which.
// An outlier may be the lowest float only if `may_be_extreme`, since adding two of those overflows.
std::string_view PlantHazard(Array& array, bool may_be_extreme, std::mt19937_64& random);

}  // namespace quern::conformance
