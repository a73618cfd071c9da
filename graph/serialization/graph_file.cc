#include "graph/serialization/graph_file.h"

#include "absl/strings/match.h"
#include "graph/onnx/importer.h"
#include "graph/serialization/native.h"

namespace quern {

absl::StatusOr<Graph> ParseGraphFile(std::string_view file_name, std::string_view content,
                                     const OperatorRegistry& registry, const ExternalData& external,
                                     const GraphLimits& limits) {
  if (content.empty()) return InvalidArgument("file '", file_name, "' is empty");
  if (absl::EndsWithIgnoreCase(file_name, ".onnx"))
    return ImportOnnx(content, registry, external, limits);
  const bool binary = absl::EndsWithIgnoreCase(file_name, ".quern");
  if (!binary && !absl::EndsWithIgnoreCase(file_name, ".txtpb")) {
    return InvalidArgument("expected a file name ending in .onnx, .quern or .txtpb, got '",
                           file_name, "'");
  }
  ABSL_ASSIGN_OR_RETURN(Graph graph,
                        (binary ? ParseBinaryGraph : ParseTextGraph)(content, registry));
  if (graph.nodes.size() > limits.nodes) return TooManyNodes(limits);
  return graph;
}

}  // namespace quern
