// From a model's folder to its loaded versions.
#pragma once

#include "graph/ir/graph_limits.h"
#include "server/models/graph_model.h"
#include "server/models/python/python_model.h"

namespace quern {

using ModelVersions = std::map<int64_t, std::shared_ptr<Model>>;

struct ModelLoader {
  // Every version that the configuration serves, or none.
  absl::StatusOr<ModelVersions> Load(const std::string& name, const ModelSource& source) const;

  const Model::Host& host;
  const GraphLimits& limits;
  const PythonModel::Runtime& python;
  // It keeps the variables of each version.
  std::shared_ptr<VariableStore> state;
  // For each step of an ensemble. It loads the model of that name, unless that is loaded.
  absl::FunctionRef<absl::Status(const std::string&)> require;
  const Observer& observer;
};

}  // namespace quern
