#pragma once

#include "client/cli/html.h"
#include "proto/service.pb.h"

namespace quern::cli {

// The arena on the plan's device as an SVG: a box for each buffer and workspace, with the steps
// that it lives through across, and its offsets upwards.
Html MemoryChart(const v1::PlanModelResponse& plan);

}  // namespace quern::cli
