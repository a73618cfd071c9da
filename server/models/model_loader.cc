#include "server/models/model_loader.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "graph/serialization/graph_file.h"
#include "server/engine/system/log.h"
#include "server/models/instance_groups.h"

namespace quern {
namespace {

// Its ending gives the format. Triton reads whatever default_model_filename names as ONNX.
std::string FormatName(const std::filesystem::path& path, const inference::ModelConfig& config) {
  const std::string name = path.filename();
  const auto ends_in = [&](const char* ending) { return absl::EndsWithIgnoreCase(name, ending); };
  const bool has_format = ends_in(".onnx") || ends_in(".quern") || ends_in(".txtpb");
  return has_format || config.default_model_filename().empty() ? name : name + ".onnx";
}

// The weights are counted here while they arrive, and for good once the graph is optimized.
absl::StatusOr<Graph> ReadGraph(Engine& engine, const GraphLimits& limits,
                                const ModelSource& source, const inference::ModelConfig& config,
                                const std::filesystem::path& path) {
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
  return ParseGraphFile(FormatName(path, config), content, engine.operators(), external, limits);
}

// Sets the model's option `device` from its instance groups, unless it has one.
absl::Status PlaceModel(const Model::Host& host, const std::string& name, ModelLayout& layout) {
  const std::string key = absl::StrCat(kOptionPrefix, "device");
  auto& parameters = *layout.config.mutable_parameters();
  if (parameters.contains(key)) {
    if (!layout.config.instance_group().empty())
      layout.ignored.insert(absl::StrCat("instance_group (", key, " places the model)"));
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(
      const GroupPlacement placement,
      GroupPlacement::Choose(layout.config, host.engine, host.WithDefaults({})["device"]));
  if (!placement.device.empty()) parameters[key].set_string_value(placement.device);
  if (!placement.warning.empty())
    LogWarning(absl::StrCat("model '", name, "': ", placement.warning));
  return absl::OkStatus();
}

void WarnOfIgnored(const std::string& name, const ModelLayout& layout) {
  std::set<std::string> ignored = layout.ignored;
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
  ABSL_ASSIGN_OR_RETURN(ModelLayout layout, ModelLayout::Read(name, source));
  ABSL_RETURN_IF_ERROR(PlaceModel(host, name, layout));
  WarnOfIgnored(name, layout);
  ModelVersions versions;
  for (const auto& [version, path] : layout.graphs) {
    const std::string prefix =
        layout.graphs.size() > 1 ? absl::StrCat("version ", version, ": ") : "";
    ABSL_ASSIGN_OR_RETURN(Graph graph, ReadGraph(host.engine, limits, source, layout.config, path),
                          _.SetPrepend() << prefix);
    ABSL_ASSIGN_OR_RETURN(
        versions[version],
        Model::Create(host, name, version, std::move(graph), layout, state, observer),
        _.SetPrepend() << prefix);
  }
  return versions;
}

}  // namespace quern
