// The bodies of REST requests that differ from protobuf's JSON for the same message.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "server/api/infer_message.h"

namespace quern::api {

// `binary` is what follows the JSON. Every input comes out raw, and may point into it.
absl::StatusOr<InferMessage> ParseInferRequest(std::string_view json, std::string_view binary);
absl::StatusOr<inference::RepositoryModelLoadRequest> ParseLoadRequest(std::string_view json);

}  // namespace quern::api
