// Triton's extension `trace`.
#pragma once

#include "proto/inference.pb.h"
#include "server/api/core.h"

namespace quern::api {

// Changes the settings that the request names, or none if one is bad, and returns all that apply.
absl::StatusOr<inference::TraceSettingResponse> UpdateTracing(
    Core& core, const inference::TraceSettingRequest& request);

}  // namespace quern::api
