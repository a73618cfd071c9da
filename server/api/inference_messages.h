// Translates between the Open Inference Protocol's messages and the models. No transport here.
#pragma once

#include "proto/inference.pb.h"
#include "server/models/model_registry.h"

namespace quern::api {

absl::Status Infer(ModelRegistry& models, const inference::ModelInferRequest& request,
                   inference::ModelInferResponse& response);

// The protocol's name for a type, such as "FP32".
std::string_view ProtocolName(DataType type);
// NOT OK for a name that is unknown, or for BYTES.
absl::StatusOr<DataType> ParseProtocolName(std::string_view name);

}  // namespace quern::api
