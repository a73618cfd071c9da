// Reads Triton's model configuration in both its forms.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/model_config.pb.h"

namespace quern {

struct ConfigFile {
  // The content of a config.pbtxt.
  static absl::StatusOr<ConfigFile> FromText(std::string_view content);
  static absl::StatusOr<ConfigFile> FromJson(std::string_view json);

  inference::ModelConfig config;
  // Those that proto/model_config.proto lacks.
  std::set<std::string> ignored_fields;
};

}  // namespace quern
