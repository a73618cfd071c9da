#include "server/models/model_loader.h"

#include "absl/strings/str_join.h"
#include "server/engine/program/rehearsal.h"
#include "server/engine/system/log.h"
#include "server/models/ensemble/ensemble.h"
#include "server/models/graph_reader.h"
#include "server/models/instance_groups.h"

namespace quern {
namespace {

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
    // A Python model reads its own, but not the environment that Triton would unpack for it.
    const bool is_read = layout.kind == ModelLayout::Kind::kPython && key != "EXECUTION_ENV_PATH";
    if (!key.starts_with(kOptionPrefix) && !is_read) ignored.insert("the parameter " + key);
  }
  if (!ignored.empty())
    LogWarning(absl::StrCat("model '", name, "': ignoring ", absl::StrJoin(ignored, ", ")));
}

absl::StatusOr<ModelVersions> LoadEach(
    const ModelLayout& layout,
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<Model>>(int64_t version)> load) {
  ModelVersions versions;
  for (const auto& [version, path] : layout.versions) {
    ABSL_ASSIGN_OR_RETURN(
        versions[version], load(version),
        _.SetPrepend() << (layout.versions.size() > 1 ? absl::StrCat("version ", version, ": ")
                                                      : ""));
  }
  return versions;
}

absl::StatusOr<ModelVersions> LoadEnsembles(const ModelLoader& loader, const std::string& name,
                                            const ModelLayout& layout, const ModelSource& source) {
  for (const inference::ModelEnsembling::Step& step : layout.config.ensemble_scheduling().step())
    ABSL_RETURN_IF_ERROR(loader.require(step.model_name())).SetPrepend()
        << "step '" << step.model_name() << "': ";
  // An upload is stored as it is read, and only its files tell its versions.
  for (const auto& [path, bytes] : source.file_bytes)
    ABSL_RETURN_IF_ERROR(source.read({path, 0, 0}).status());
  return LoadEach(layout, [&](int64_t version) {
    return Ensemble::Create(loader.host, name, version, layout);
  });
}

absl::StatusOr<ModelVersions> LoadGraphs(const ModelLoader& loader, const std::string& name,
                                         const ModelLayout& layout, const ModelSource& source) {
  const Model::Host& host = loader.host;
  const auto load = [&](const absl::StatusOr<std::vector<WarmUpSample>>& samples)
      -> absl::StatusOr<ModelVersions> {
    ABSL_RETURN_IF_ERROR(samples.status());
    return LoadEach(layout, [&](int64_t version) -> absl::StatusOr<std::shared_ptr<Model>> {
      ABSL_ASSIGN_OR_RETURN(Graph graph, ReadGraph(host.engine, loader.limits, source,
                                                   layout.config, layout.versions.at(version)));
      const auto has_read = [&] {
        if (version == layout.versions.rbegin()->first && !source.was_accepted) source.close();
      };
      return GraphModel::Create(host, name, version, std::move(graph),
                                {layout, source, *samples, loader.state, loader.observer},
                                has_read);
    });
  };
  absl::StatusOr<ModelVersions> warm =
      load(ReadWarmUpSamples(layout.config, source, host.engine.cpu().memory()));
  if (warm.ok() || EndsLoad(warm.status()) || !source.was_accepted ||
      layout.config.model_warmup().empty())
    return warm;
  // Release 0.1.0 stored uploads without running their samples, and without the samples' files.
  ABSL_ASSIGN_OR_RETURN(ModelVersions cold, load(std::vector<WarmUpSample>()));
  LogWarning(absl::StrCat("model '", name, "': ignoring ", warm.status().message()));
  return cold;
}

}  // namespace

absl::StatusOr<ModelVersions> ModelLoader::Load(const std::string& name,
                                                const ModelSource& source) const {
  ABSL_ASSIGN_OR_RETURN(ModelLayout layout, ModelLayout::Read(name, source));
  const bool is_graph = layout.kind == ModelLayout::Kind::kGraph;
  ABSL_RETURN_IF_ERROR(is_graph ? PlaceModel(host, name, layout) : absl::OkStatus());
  WarnOfIgnored(name, layout);
  if (is_graph) return LoadGraphs(*this, name, layout, source);
  if (layout.kind == ModelLayout::Kind::kEnsemble)
    return LoadEnsembles(*this, name, layout, source);
  return LoadEach(layout, [&](int64_t version) {
    return PythonModel::Create(host, python, name, version, layout, source, observer);
  });
}

}  // namespace quern
