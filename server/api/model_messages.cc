#include "server/api/model_messages.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"
#include "server/api/inference_messages.h"

namespace quern::api {
namespace {

constexpr std::string_view kPlatform = "quern";
constexpr std::string_view kOptionPrefix = "quern.";

template <typename List>
void DescribeForMetadata(const std::vector<const Value*>& values, List& list) {
  for (const Value* value : values) {
    auto& tensor = *list.Add();
    tensor.set_name(value->name);
    tensor.set_datatype(ProtocolName(value->type.data_type));
    tensor.mutable_shape()->Assign(value->type.shape.begin(), value->type.shape.end());
  }
}

template <typename List>
void DescribeForConfig(const std::vector<const Value*>& values, bool batched, List& list) {
  for (const Value* value : values) {
    auto& tensor = *list.Add();
    tensor.set_name(value->name);
    inference::DataType type = inference::TYPE_INVALID;
    if (DataType_Parse(absl::StrCat("TYPE_", ProtocolName(value->type.data_type)), &type)) {
      tensor.set_data_type(type);
    }
    tensor.mutable_dims()->Assign(value->type.shape.begin() + (batched ? 1 : 0),
                                  value->type.shape.end());
  }
}

template <typename List>
absl::StatusOr<std::vector<ModelSettings::Tensor>> ReadTensors(const List& list) {
  std::vector<ModelSettings::Tensor> tensors;
  for (const auto& given : list) {
    ModelSettings::Tensor& tensor = tensors.emplace_back(given.name());
    if (given.data_type() != inference::TYPE_INVALID) {
      ABSL_ASSIGN_OR_RETURN(tensor.data_type, ParseProtocolName(absl::StripPrefix(
                                                  DataType_Name(given.data_type()), "TYPE_")));
    }
    if (!given.dims().empty()) tensor.shape.emplace(given.dims().begin(), given.dims().end());
  }
  return tensors;
}

absl::StatusOr<ModelSettings> ParseConfig(std::string_view json, std::string_view model_name) {
  inference::ModelConfig config;
  ABSL_RETURN_IF_ERROR(
      google::protobuf::util::JsonStringToMessage(json, &config, {.ignore_unknown_fields = true}));
  if (!config.name().empty() && config.name() != model_name) {
    return InvalidArgument("expected the name '", model_name, "', got '", config.name(), "'");
  }
  ModelSettings settings{.max_batch_size = config.max_batch_size()};
  ABSL_ASSIGN_OR_RETURN(settings.inputs, ReadTensors(config.input()));
  ABSL_ASSIGN_OR_RETURN(settings.outputs, ReadTensors(config.output()));
  for (const auto& [key, parameter] : config.parameters()) {
    if (key.starts_with(kOptionPrefix)) {
      settings.options[key.substr(kOptionPrefix.size())] = parameter.string_value();
    }
  }
  return settings;
}

using Files = std::map<std::filesystem::path, std::string_view>;

// Those of the highest version. Files outside a version's folder are labels and the like.
absl::StatusOr<std::pair<int64_t, Files>> FindVersion(
    const inference::RepositoryModelLoadRequest& request) {
  std::map<int64_t, Files> versions;
  for (const auto& [key, parameter] : request.parameters()) {
    std::string_view path = key;
    if (!absl::ConsumePrefix(&path, "file:")) continue;
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(path, absl::MaxSplits('/', 1));
    if (int64_t version = 0; absl::SimpleAtoi(parts.first, &version) && version > 0) {
      versions[version][parts.second] = parameter.bytes_param();
    }
  }
  if (!versions.empty()) return *versions.rbegin();
  return InvalidArgument("expected the model's graph in a parameter such as 'file:1/model.onnx'");
}

// Beside external data, the graph has Triton's usual name.
absl::StatusOr<std::filesystem::path> FindGraphFile(const Files& files) {
  if (files.size() == 1) return files.begin()->first;
  for (const char* name : {"model.onnx", "model.onnx/model.onnx"}) {
    if (files.contains(name)) return name;
  }
  return InvalidArgument("expected one file for the version, or one named model.onnx among its ",
                         files.size());
}

absl::StatusOr<std::string> ReadExternal(const Files& files, const std::filesystem::path& folder,
                                         const ExternalRange& range) {
  const auto found = files.find(folder / range.location);
  if (found == files.end())
    return InvalidArgument("its data is in '", range.location,
                           "', which did not come with the model");
  if (range.offset > std::ssize(found->second) - range.length) {
    return InvalidArgument("'", range.location, "' is truncated: expected ", range.length,
                           " bytes from offset ", range.offset);
  }
  return std::string(found->second.substr(range.offset, range.length));
}

}  // namespace

inference::ModelMetadataResponse Metadata(const Model& model) {
  inference::ModelMetadataResponse metadata;
  metadata.set_name(model.name());
  metadata.add_versions(absl::StrCat(model.version()));
  metadata.set_platform(kPlatform);
  DescribeForMetadata(model.inputs(), *metadata.mutable_inputs());
  DescribeForMetadata(model.outputs(), *metadata.mutable_outputs());
  return metadata;
}

inference::ModelConfig Config(const Model& model) {
  const ModelSettings& settings = model.settings();
  inference::ModelConfig config;
  config.set_name(model.name());
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  config.set_max_batch_size(static_cast<int32_t>(settings.max_batch_size));
  DescribeForConfig(model.inputs(), settings.max_batch_size > 0, *config.mutable_input());
  DescribeForConfig(model.outputs(), settings.max_batch_size > 0, *config.mutable_output());
  for (const auto& [name, value] : settings.options) {
    (*config.mutable_parameters())[absl::StrCat(kOptionPrefix, name)].set_string_value(value);
  }
  return config;
}

inference::ModelStatistics StatisticsOf(const Model& model) {
  const Statistics counted = model.statistics();
  inference::ModelStatistics statistics;
  statistics.set_name(model.name());
  statistics.set_version(absl::StrCat(model.version()));
  statistics.set_last_inference(absl::ToUnixMillis(counted.last_request));
  statistics.set_inference_count(counted.samples);
  statistics.set_execution_count(counted.successes);
  const auto set = [](inference::StatisticDuration* field, uint64_t count, absl::Duration time) {
    field->set_count(count);
    field->set_ns(absl::ToInt64Nanoseconds(time));
  };
  inference::InferStatistics& stages = *statistics.mutable_inference_stats();
  set(stages.mutable_success(), counted.successes, counted.total);
  set(stages.mutable_fail(), counted.failures, counted.failing);
  set(stages.mutable_queue(), counted.successes, counted.queueing);
  set(stages.mutable_compute_input(), counted.successes, counted.preparing);
  set(stages.mutable_compute_infer(), counted.successes, counted.computing);
  // Kernels write straight into the reply.
  set(stages.mutable_compute_output(), counted.successes, absl::ZeroDuration());
  set(stages.mutable_cache_hit(), 0, absl::ZeroDuration());
  set(stages.mutable_cache_miss(), 0, absl::ZeroDuration());
  return statistics;
}

inference::RepositoryIndexResponse Index(const ModelRegistry& models, bool only_ready) {
  inference::RepositoryIndexResponse index;
  for (const std::shared_ptr<Model>& model : models.Models()) {
    auto& entry = *index.add_models();
    entry.set_name(model->name());
    entry.set_version(absl::StrCat(model->version()));
    entry.set_state("READY");
  }
  if (only_ready) return index;
  for (const std::string& name : models.LoadingNames()) {
    auto& entry = *index.add_models();
    entry.set_name(name);
    entry.set_state("LOADING");
  }
  return index;
}

absl::Status Load(ModelRegistry& models, const inference::RepositoryModelLoadRequest& request,
                  const Observer& observer) {
  // With nothing new to load, a model that is ready is all that was asked for.
  if (request.parameters().empty()) return models.Find(request.model_name()).status();
  ABSL_ASSIGN_OR_RETURN((const auto [version, files]), FindVersion(request));
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path graph, FindGraphFile(files));
  ModelRegistry::Upload upload{
      .name = request.model_name(),
      .version = version,
      .file_name = graph.native(),
      .content = files.at(graph),
      .external = std::bind_front(ReadExternal, files, graph.parent_path())};
  if (const auto config = request.parameters().find("config");
      config != request.parameters().end()) {
    ABSL_ASSIGN_OR_RETURN(upload.settings, ParseConfig(config->second.string_param(), upload.name),
                          _.SetPrepend() << "config: ");
  }
  return models.Load(std::move(upload), observer);
}

}  // namespace quern::api
