// What Quern does with each field of Triton's model configuration.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "proto/model_config.pb.h"

namespace quern {

// Refuses, by name, whatever would change the model's behaviour in Triton and is not honoured here.
// Returns the names of the fields that are set and only hint at performance.
absl::StatusOr<std::set<std::string>> CheckConfigFields(const inference::ModelConfig& config);

}  // namespace quern
