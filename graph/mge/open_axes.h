// A file has only the shapes that its network was traced with, and MegEngine takes any others that
// the operators allow. This finds out which axes those are, by trying.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "graph/ir/tensor_type.h"

namespace quern::mge {

using InputShapes = std::vector<Dims>;

// Returns the traced shapes with kOpen for each axis that can be doubled or halved, alone or with
// the axes of equal extent. `fits` says whether the network takes some shapes. After `max_trials`
// calls of it, the axes that are left stay fixed.
InputShapes FindOpenAxes(const InputShapes& traced, int64_t max_trials,
                         absl::FunctionRef<bool(const InputShapes&)> fits);

}  // namespace quern::mge
