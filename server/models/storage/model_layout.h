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

  enum class Kind { kGraph, kPython, kEnsemble };

  Kind kind = Kind::kGraph;
  inference::ModelConfig config;
  // What is there and has no effect, for the log.
  std::set<std::string> ignored;
  // By the name of their output.
  std::map<std::string, std::vector<std::string>> labels;
  // The versions that are to be served, each with the path of its graph or its Python file.
  std::map<int64_t, std::string> versions;
};

// For a file such as a configuration or a list of labels.
absl::StatusOr<std::string> ReadSmallFile(const ModelSource& source, const std::string& path);

}  // namespace quern
