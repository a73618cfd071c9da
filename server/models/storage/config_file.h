// Reads Triton's model configuration in both its forms. A field or a value that Triton does not
// have is an error that names it.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "proto/model_config.pb.h"

namespace quern {

// Takes the content of a config.pbtxt.
absl::StatusOr<inference::ModelConfig> ParseTextConfig(std::string_view content);
absl::StatusOr<inference::ModelConfig> ParseJsonConfig(std::string_view content);

}  // namespace quern
