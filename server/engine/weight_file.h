#pragma once

#include <filesystem>

#include "graph/ir/graph.h"

namespace quern {

// Kernels read packed copies of the weights of products, so the originals are needed only to pack
// them again. This moves those into a nameless file in the folder, or with no folder among the
// temporary files, from which they are mapped. On failure the graph is unchanged.
absl::Status MoveWeightsToDisk(Graph& graph, std::filesystem::path folder);

}  // namespace quern
