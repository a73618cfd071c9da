#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/models/storage/config_file.h"
#include "server/models/storage/model_source.h"

namespace quern {

// What a model's folder says, short of the graphs themselves.
struct ModelLayout : ConfigFile {
  static absl::StatusOr<ModelLayout> Read(std::string_view name, const ModelSource& source);

  // By the name of their output.
  std::map<std::string, std::vector<std::string>> labels;
  // The paths of the graphs, for the versions that are to be served.
  std::map<int64_t, std::string> graphs;
};

}  // namespace quern
