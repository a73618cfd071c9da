#pragma once

#include <string_view>

#include "graph/ir/graph.h"
#include "graph/ir/graph_limits.h"
#include "graph/onnx/external_data.h"

namespace quern {

// Reads a graph in the format that its file name's extension gives: .onnx, .quern or .txtpb.
absl::StatusOr<Graph> ParseGraphFile(std::string_view file_name, std::string_view content,
                                     const OperatorRegistry& registry, const ExternalData& external,
                                     const GraphLimits& limits);

}  // namespace quern
