#include "graph/serialization/graph_file.h"

#include "absl/strings/match.h"
#include "graph/onnx/importer.h"
#include "graph/serialization/native.h"

namespace quern {

absl::StatusOr<Graph> ParseGraphFile(std::string_view file_name, std::string_view content,
                                     const OperatorRegistry& registry,
                                     const ExternalData& external) {
  if (content.empty()) return InvalidArgument("file '", file_name, "' is empty");
  if (absl::EndsWithIgnoreCase(file_name, ".onnx")) return ImportOnnx(content, registry, external);
  if (absl::EndsWithIgnoreCase(file_name, ".quern")) return ParseBinaryGraph(content, registry);
  if (absl::EndsWithIgnoreCase(file_name, ".txtpb")) return ParseTextGraph(content, registry);
  return InvalidArgument("expected a file name ending in .onnx, .quern or .txtpb, got '", file_name,
                         "'");
}

}  // namespace quern
