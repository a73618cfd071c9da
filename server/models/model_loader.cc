#include "server/models/model_loader.h"

#include "absl/strings/str_join.h"
#include "server/engine/program/rehearsal.h"
#include "server/engine/system/log.h"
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
  const auto load = [&](const absl::StatusOr<std::vector<WarmUpSample>>& samples)
      -> absl::StatusOr<ModelVersions> {
    ABSL_RETURN_IF_ERROR(samples.status());
    ModelVersions versions;
    for (const auto& [version, path] : layout.graphs) {
      const std::string prefix =
          layout.graphs.size() > 1 ? absl::StrCat("version ", version, ": ") : "";
      ABSL_ASSIGN_OR_RETURN(Graph graph,
                            ReadGraph(host.engine, limits, source, layout.config, path),
                            _.SetPrepend() << prefix);
      if (versions.size() + 1 == layout.graphs.size() && !source.was_accepted) source.close();
      ABSL_ASSIGN_OR_RETURN(
          versions[version],
          Model::Create(host, name, version, std::move(graph), layout, *samples, state, observer),
          _.SetPrepend() << prefix);
    }
    return versions;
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

}  // namespace quern
