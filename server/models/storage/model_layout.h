#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/model_config.pb.h"
#include "server/models/storage/model_source.h"

namespace quern {

// What a model's folder says, short of the graphs themselves.
struct ModelLayout {
  static absl::StatusOr<ModelLayout> Read(std::string_view name, const ModelSource& source);

  inference::ModelConfig config;
  // What is there and has no effect, for the log.
  std::set<std::string> ignored;
  // By the name of their output.
  std::map<std::string, std::vector<std::string>> labels;
  // The paths of the graphs, for the versions that are to be served.
  std::map<int64_t, std::string> graphs;
};

}  // namespace quern
