#include "server/models/model_loader.h"

#include "absl/strings/str_join.h"
#include "graph/serialization/graph_file.h"
#include "server/engine/system/log.h"

namespace quern {
namespace {

// The weights are counted here while they arrive, and for good once the graph is optimized.
absl::StatusOr<Graph> ReadGraph(Engine& engine, const GraphLimits& limits,
                                const ModelSource& source, const std::filesystem::path& path) {
  MemoryBudget& memory = engine.cpu().memory();
  const int64_t bytes = source.file_bytes.at(path);
  if (bytes > INT32_MAX)
    return InvalidArgument("expected a file below 2 GiB, got ", bytes, " bytes");
  std::vector<Reservation> reservations;
  // The parsed graph is about as large as the file.
  ABSL_ASSIGN_OR_RETURN(reservations.emplace_back(),
                        memory.Reserve(2 * bytes, "the file and its graph"));
  ABSL_ASSIGN_OR_RETURN(const std::string content, source.read({path, 0, bytes}));
  const ExternalData external = [&](const ExternalRange& range) -> absl::StatusOr<std::string> {
    ABSL_ASSIGN_OR_RETURN(reservations.emplace_back(),
                          memory.Reserve(range.length, "external data"));
    return source.read({path.parent_path() / range.location, range.offset, range.length});
  };
  return ParseGraphFile(path.filename().native(), content, engine.operators(), external, limits);
}

void WarnOfIgnored(const std::string& name, const ModelLayout& layout) {
  std::set<std::string> ignored = layout.ignored_fields;
  for (const auto& [key, parameter] : layout.config.parameters()) {
    if (!key.starts_with(kOptionPrefix)) ignored.insert("the parameter " + key);
  }
  if (!ignored.empty())
    LogWarning(absl::StrCat("model '", name, "': ignoring ", absl::StrJoin(ignored, ", ")));
}

}  // namespace

absl::StatusOr<ModelVersions> LoadVersions(const Model::Host& host, const GraphLimits& limits,
                                           const std::string& name, const ModelSource& source,
                                           const std::shared_ptr<VariableStore>& state,
                                           const Observer& observer) {
  ABSL_ASSIGN_OR_RETURN(const ModelLayout layout, ModelLayout::Read(name, source));
  WarnOfIgnored(name, layout);
  ModelVersions versions;
  for (const auto& [version, path] : layout.graphs) {
    const std::string prefix =
        layout.graphs.size() > 1 ? absl::StrCat("version ", version, ": ") : "";
    ABSL_ASSIGN_OR_RETURN(Graph graph, ReadGraph(host.engine, limits, source, path),
                          _.SetPrepend() << prefix);
    ABSL_ASSIGN_OR_RETURN(
        versions[version],
        Model::Create(host, name, version, std::move(graph), layout, state, observer),
        _.SetPrepend() << prefix);
  }
  return versions;
}

}  // namespace quern
