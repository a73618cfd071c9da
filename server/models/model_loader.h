// From a model's folder to its loaded versions.
#pragma once

#include "graph/ir/graph_limits.h"
#include "server/models/model.h"

namespace quern {

using ModelVersions = std::map<int64_t, std::shared_ptr<Model>>;

// Every version that the configuration serves, or none. The store keeps the state of each.
absl::StatusOr<ModelVersions> LoadVersions(const Model::Host& host, const GraphLimits& limits,
                                           const std::string& name, const ModelSource& source,
                                           const std::shared_ptr<VariableStore>& state,
                                           const Observer& observer);

}  // namespace quern
