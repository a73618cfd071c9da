// Translates between the Open Inference Protocol's messages and the models. No transport here.
#pragma once

#include "proto/inference.pb.h"
#include "server/models/model_registry.h"

namespace quern::api {

absl::Status Infer(ModelRegistry& models, const inference::ModelInferRequest& request,
                   inference::ModelInferResponse& response, std::function<bool()> has_left);

// The protocol's name for a type, such as "FP32".
std::string_view ProtocolName(DataType type);
// Refuses BYTES too.
absl::StatusOr<DataType> ParseProtocolName(std::string_view name);

}  // namespace quern::api
