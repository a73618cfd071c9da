#pragma once

#include <string_view>

#include "graph/ir/graph.h"
#include "graph/ir/graph_source.h"

namespace quern {

enum class GraphFormat { kOnnx, kMegEngine, kBinary, kText };

// By its extension: .onnx, .mge, .quern or .txtpb.
absl::StatusOr<GraphFormat> FormatOf(std::string_view file_name);

absl::StatusOr<Graph> ParseGraphFile(std::string_view file_name, std::string_view content,
                                     const OperatorRegistry& registry, const GraphSource& source);

}  // namespace quern
