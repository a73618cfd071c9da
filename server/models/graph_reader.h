#pragma once

#include "graph/ir/graph.h"
#include "server/engine/engine.h"
#include "server/models/storage/model_layout.h"

namespace quern {

// Reads one version's graph. Its large weights go straight from the source to a WeightFile, so that
// the load never has them all in memory.
absl::StatusOr<Graph> ReadGraph(Engine& engine, const GraphLimits& limits,
                                const ModelSource& source, const inference::ModelConfig& config,
                                const std::filesystem::path& path);

}  // namespace quern
