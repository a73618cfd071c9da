#include "graph/serialization/graph_file.h"

#include "absl/strings/match.h"
#include "graph/mge/importer.h"
#include "graph/onnx/importer.h"
#include "graph/serialization/native.h"

namespace quern {

absl::StatusOr<GraphFormat> FormatOf(std::string_view file_name) {
  if (absl::EndsWithIgnoreCase(file_name, ".onnx")) return GraphFormat::kOnnx;
  if (absl::EndsWithIgnoreCase(file_name, ".mge")) return GraphFormat::kMegEngine;
  if (absl::EndsWithIgnoreCase(file_name, ".quern")) return GraphFormat::kBinary;
  if (absl::EndsWithIgnoreCase(file_name, ".txtpb")) return GraphFormat::kText;
  return InvalidArgument("expected a file name ending in .onnx, .mge, .quern or .txtpb, got '",
                         file_name, "'");
}

absl::StatusOr<Graph> ParseGraphFile(std::string_view file_name, std::string_view content,
                                     const OperatorRegistry& registry, const GraphSource& source) {
  if (content.empty()) return InvalidArgument("file '", file_name, "' is empty");
  ABSL_ASSIGN_OR_RETURN(const GraphFormat format, FormatOf(file_name));
  if (format == GraphFormat::kOnnx) return ImportOnnx(content, registry, source);
  if (format == GraphFormat::kMegEngine) return ImportMge(content, registry, source.limits);
  return (format == GraphFormat::kBinary ? ParseBinaryGraph : ParseTextGraph)(content, registry,
                                                                              source);
}

}  // namespace quern
