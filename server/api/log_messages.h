// Triton's extension `logging`.
#pragma once

#include "absl/status/statusor.h"
#include "proto/inference.pb.h"

namespace quern::api {

// Changes the settings that the request names, or none if one is bad, and returns them all.
absl::StatusOr<inference::LogSettingsResponse> UpdateLog(
    const inference::LogSettingsRequest& request);

}  // namespace quern::api
