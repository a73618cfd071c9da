// The bodies of REST requests that differ from protobuf's JSON for the same message.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "server/api/infer_message.h"
#include "server/models/servable/ports.h"

namespace quern::api {

// `binary` is what follows the JSON. Every input comes out raw, and may point into it.
absl::StatusOr<InferMessage> ParseInferRequest(std::string_view json, std::string_view binary);
// Triton's raw form: a body of nothing but the bytes of the model's one input, which it points
// into.
absl::StatusOr<InferMessage> ParseRawRequest(std::string_view body, const Ports& ports);
// One flat object of inputs and parameters, without shapes or types.
absl::StatusOr<InferMessage> ParseGenerateRequest(std::string_view json, const Ports& ports);
absl::StatusOr<inference::LogSettingsRequest> ParseLogRequest(std::string_view json);
absl::StatusOr<inference::TraceSettingRequest> ParseTraceRequest(std::string_view json);
absl::StatusOr<inference::RepositoryModelUnloadRequest> ParseUnloadRequest(std::string_view json);
absl::StatusOr<inference::RepositoryModelLoadRequest> ParseLoadRequest(std::string_view json);

}  // namespace quern::api
