#include "server/api/model_messages.h"

#include <numeric>

#include "absl/strings/strip.h"
#include "server/api/version.h"
#include "server/engine/system/text.h"
#include "server/models/servable/sequences.h"

namespace quern::api {
namespace {

constexpr std::string_view kPlatform = "quern";

template <typename List>
void DescribeForMetadata(const std::vector<Port>& ports, List& list) {
  for (const Port& port : ports) {
    if (!port.is_shown()) continue;
    auto& tensor = *list.Add();
    tensor.set_name(port.name);
    tensor.set_datatype(ProtocolName(port.type.data_type));
    tensor.mutable_shape()->Assign(port.type.shape.begin(), port.type.shape.end());
  }
}

std::map<std::string, std::string> PropertiesOf(const Model& model) {
  const auto* graph = dynamic_cast<const GraphModel*>(&model);
  return graph != nullptr ? graph->program().graph().properties
                          : std::map<std::string, std::string>();
}

std::string_view PlatformOf(const inference::ModelConfig& config) {
  if (!config.platform().empty()) return config.platform();
  if (config.backend() == "onnxruntime") return "onnxruntime_onnx";
  return config.backend() == "python" ? "python" : kPlatform;
}

// Fills in what the configuration left to the graph. The ports begin with those in the list.
template <typename List>
void Complete(const std::vector<Port>& ports, bool batched, List& list) {
  const int batch_axes = batched ? 1 : 0;
  const List given = std::exchange(list, {});
  for (int i = 0; i < std::ssize(ports); ++i) {
    const Port& port = ports[i];
    if (!port.is_shown()) continue;
    auto& tensor = *list.Add();
    if (i < given.size()) tensor = given[i];
    tensor.set_name(port.name);
    inference::DataType type = inference::TYPE_INVALID;
    const bool is_named_alike =
        DataType_Parse(absl::StrCat("TYPE_", ProtocolName(port.type.data_type)), &type);
    tensor.set_data_type(is_named_alike ? type : inference::TYPE_STRING);
    tensor.mutable_dims()->Assign(port.type.shape.begin() + batch_axes, port.type.shape.end());
    if constexpr (requires { tensor.optional(); }) tensor.set_optional(port.is_optional);
    if (tensor.has_reshape()) {
      tensor.mutable_reshape()->mutable_shape()->Assign(port.graph_shape->begin() + batch_axes,
                                                        port.graph_shape->end());
    }
  }
}

void Set(inference::StatisticDuration* field, uint64_t count, absl::Duration time) {
  field->set_count(count);
  field->set_ns(absl::ToInt64Nanoseconds(time));
}

template <typename Message>
void SetRunTimes(Message& message, uint64_t count, const RunTimes& times) {
  Set(message.mutable_compute_input(), count, times.preparing);
  Set(message.mutable_compute_infer(), count, times.computing);
  Set(message.mutable_compute_output(), count, times.delivering);
}

void Describe(const Model& model, inference::ModelStatistics& statistics) {
  const Statistics counted = model.statistics();
  statistics.set_name(model.name());
  statistics.set_version(absl::StrCat(model.version()));
  statistics.set_last_inference(absl::ToUnixMillis(counted.last_request));
  statistics.set_inference_count(counted.samples);
  statistics.set_execution_count(counted.run_count);
  inference::InferStatistics& stages = *statistics.mutable_inference_stats();
  Set(stages.mutable_success(), counted.successes, counted.total.sum);
  Set(stages.mutable_fail(), std::reduce(counted.failures.begin(), counted.failures.end()),
      counted.failing);
  Set(stages.mutable_queue(), counted.successes, counted.queueing.sum);
  SetRunTimes(stages, counted.successes, counted.times);
  Set(stages.mutable_cache_hit(), 0, absl::ZeroDuration());
  Set(stages.mutable_cache_miss(), 0, absl::ZeroDuration());
  for (const auto& [samples, runs] : counted.runs_by_samples) {
    inference::InferBatchStatistics& batch = *statistics.add_batch_stats();
    batch.set_batch_size(samples);
    SetRunTimes(batch, runs.count, runs.times);
  }
}

}  // namespace

inference::ServerMetadataResponse ServerMetadata(const Core& core) {
  inference::ServerMetadataResponse metadata;
  metadata.set_name(kPlatform);
  metadata.set_version(kVersion);
  for (const char* name :
       {"binary_tensor_data", "classification", "generate", "logging", "model_configuration",
        "model_repository", "model_repository(unload_dependents)", "parameters", "schedule_policy",
        "sequence", "statistics", "trace"}) {
    metadata.add_extensions(name);
  }
  if (core.shared_memory.enabled()) metadata.add_extensions("system_shared_memory");
  return metadata;
}

bool IsReady(const ModelRegistry& models, std::string_view name, std::string_view version) {
  const absl::StatusOr<std::shared_ptr<Model>> model = models.Find(name, version);
  return model.ok() && (*model)->Health().ok();
}

absl::StatusOr<inference::ModelMetadataResponse> Metadata(const ModelRegistry& models,
                                                          std::string_view name,
                                                          std::string_view version) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model, models.Find(name, version));
  inference::ModelMetadataResponse metadata;
  metadata.set_name(name);
  for (const std::shared_ptr<Model>& other :
       version.empty() ? models.Models(name) : std::vector{model})
    metadata.add_versions(absl::StrCat(other->version()));
  metadata.set_platform(PlatformOf(model->config()));
  DescribeForMetadata(model->ports().inputs, *metadata.mutable_inputs());
  DescribeForMetadata(model->ports().outputs, *metadata.mutable_outputs());
  const auto properties = PropertiesOf(*model);
  metadata.mutable_properties()->insert(properties.begin(), properties.end());
  return metadata;
}

absl::StatusOr<inference::ModelConfig> Config(const ModelRegistry& models, std::string_view name,
                                              std::string_view version) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model, models.Find(name, version));
  inference::ModelConfig config = model->config();
  if (config.backend() != "python") config.set_platform(std::string(PlatformOf(config)));
  if (config.backend().empty() && !config.has_ensemble_scheduling()) config.set_backend(kPlatform);
  // Clients such as perf_analyzer learn from this that they must send sequences.
  if (model->sequences() != nullptr && !config.has_sequence_batching() &&
      !config.has_dynamic_batching()) {
    config.mutable_sequence_batching()->set_max_sequence_idle_microseconds(
        absl::ToInt64Microseconds(model->sequences()->idle_time()));
  }
  Complete(model->ports().inputs, model->has_batch_axis(), *config.mutable_input());
  Complete(model->ports().outputs, model->has_batch_axis(), *config.mutable_output());
  // Triton's gRPC clients do not know the metadata's properties, but can read these.
  for (const auto& [key, value] : PropertiesOf(*model))
    (*config.mutable_parameters())["metadata." + key].set_string_value(value);
  return config;
}

absl::StatusOr<inference::ModelStatisticsResponse> StatisticsOf(const ModelRegistry& models,
                                                                std::string_view name,
                                                                std::string_view version) {
  if (!name.empty()) {
    ABSL_RETURN_IF_ERROR(models.Find(name, version).status());
  }
  inference::ModelStatisticsResponse response;
  for (const std::shared_ptr<Model>& model : models.Models(name)) {
    if (version.empty() || version == absl::StrCat(model->version()))
      Describe(*model, *response.add_model_stats());
  }
  return response;
}

inference::RepositoryIndexResponse Index(const ModelRegistry& models, bool only_ready) {
  inference::RepositoryIndexResponse index;
  for (const std::shared_ptr<Model>& model : models.Models()) {
    const absl::Status health = model->Health();
    if (only_ready && !health.ok()) continue;
    auto& entry = *index.add_models();
    entry.set_name(model->name());
    entry.set_version(absl::StrCat(model->version()));
    entry.set_state(health.ok() ? "READY" : "UNAVAILABLE");
    entry.set_reason(AsUtf8(health.message()));
  }
  if (only_ready) return index;
  for (const auto& [name, reason] : models.Unavailable()) {
    auto& entry = *index.add_models();
    entry.set_name(name);
    entry.set_state(reason.empty() ? "LOADING" : "UNAVAILABLE");
    entry.set_reason(reason);
  }
  return index;
}

absl::Status Unload(ModelRegistry& models, const inference::RepositoryModelUnloadRequest& request) {
  const auto asks = [&](const char* parameter) {
    const auto found = request.parameters().find(parameter);
    return found != request.parameters().end() && found->second.bool_param();
  };
  const absl::Status status = asks("unload_dependents")
                                  ? models.UnloadWithDependents(request.model_name())
                                  : models.Unload(request.model_name());
  // Triton's clients unload to make sure that a model is gone, whether or not it was ever there.
  return absl::IsNotFound(status) && !asks("quern.must_exist") ? absl::OkStatus() : status;
}

absl::Status Load(ModelRegistry& models, inference::RepositoryModelLoadRequest request,
                  Reservation reservation, const Caller& caller) {
  std::map<std::string, std::string_view> files;
  std::optional<std::string> config;
  for (const auto& [key, parameter] : request.parameters()) {
    if (std::string_view path = key; absl::ConsumePrefix(&path, "file:"))
      files.emplace(path, parameter.bytes_param());
    if (key != "config") continue;
    if (!parameter.has_string_param()) return InvalidArgument("expected 'config' to be a string");
    // As in Triton, an empty one overrides nothing.
    if (!parameter.string_param().empty()) config = parameter.string_param();
  }
  const Observer observer{.cancelled = caller.has_left};
  if (files.empty()) return models.Reload(request.model_name(), std::move(config), observer);
  ModelSource source = ModelSource::FromMemory(std::move(files));
  source.config_json = std::move(config);
  source.close = [&] {
    request.clear_parameters();
    reservation.reset();
  };
  return models.Upload(request.model_name(), std::move(source), observer);
}

}  // namespace quern::api
