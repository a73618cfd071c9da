#include "server/models/storage/config_fields.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

namespace pb = google::protobuf;

// A field that is in neither list is refused, so a new one can never be dropped in silence. An
// entry covers all that is nested in it.
constexpr std::string_view kHonouredFields[] = {
    "name",
    "platform",
    "backend",
    "runtime",
    "version_policy",
    "max_batch_size",
    "input.name",
    "input.data_type",
    "input.format",
    "input.dims",
    "input.reshape",
    "input.optional",
    "input.allow_ragged_batch",
    "batch_input",
    "batch_output",
    "output.name",
    "output.data_type",
    "output.dims",
    "output.reshape",
    "output.label_filename",
    "instance_group.name",
    "instance_group.kind",
    "instance_group.count",
    "instance_group.gpus",
    "default_model_filename",
    "dynamic_batching",
    "sequence_batching.max_sequence_idle_microseconds",
    "sequence_batching.control_input",
    "sequence_batching.direct",
    "sequence_batching.oldest",
    "sequence_batching.state",
    "ensemble_scheduling.step.model_name",
    "ensemble_scheduling.step.model_version",
    "ensemble_scheduling.step.input_map",
    "ensemble_scheduling.step.output_map",
    "model_transaction_policy",
    "parameters",
    "metric_tags",
    "model_warmup",
};
constexpr std::string_view kHintFields[] = {
    "instance_group.rate_limiter",
    "instance_group.host_policy",
    // These two are for TensorRT, and Triton's ONNX Runtime backend does not read them either.
    "instance_group.profile",
    "instance_group.secondary_devices",
    "optimization",
    // A step takes a request's responses one at a time, and the memory limit bounds those that
    // wait.
    "ensemble_scheduling.max_inflight_requests",
    // Triton too serves such a model uncached, unless its command line sets up a cache.
    "response_cache.enable",
    // It sets the buckets of histograms that Quern does not have.
    "model_metrics",
};

struct SetFields {
  std::set<std::string> hints, unsupported;
};

bool HasHonouredMember(const std::string& path) {
  return std::ranges::any_of(
      kHonouredFields, [&](std::string_view honoured) { return honoured.starts_with(path + "."); });
}

void SortSetFields(const pb::Message& message, const std::string& prefix, SetFields& found) {
  const pb::Reflection& reflection = *message.GetReflection();
  // This leaves out the fields that hold their defaults.
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    const std::string path = absl::StrCat(prefix, field->name());
    if (std::ranges::count(kHonouredFields, path) != 0) continue;
    if (std::ranges::count(kHintFields, path) != 0) {
      found.hints.insert(path);
    } else if (field->is_repeated() && HasHonouredMember(path)) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        SortSetFields(reflection.GetRepeatedMessage(message, field, i), path + ".", found);
    } else if (field->message_type() != nullptr && !field->is_repeated() &&
               (field->containing_oneof() == nullptr || HasHonouredMember(path))) {
      // An empty message asks for nothing, unless it is one of a choice.
      SortSetFields(reflection.GetMessage(message, field), path + ".", found);
    } else {
      found.unsupported.insert(path);
    }
  }
}

absl::Status CheckRuntime(const inference::ModelConfig& config) {
  if (config.has_ensemble_scheduling() != (config.platform() == "ensemble") &&
      !config.platform().empty())
    return InvalidArgument("the platform 'ensemble' and ensemble_scheduling must come together");
  for (const std::string& runtime : {config.platform(), config.backend()}) {
    if (!runtime.empty() && runtime != "quern" && runtime != "python" && runtime != "ensemble" &&
        !runtime.starts_with("onnxruntime"))
      return Unimplemented("Quern runs ONNX and Python models, and this one is for '", runtime,
                           "'");
  }
  if (!config.runtime().empty() && config.runtime() != "libtriton_onnxruntime.so" &&
      config.runtime() != "libtriton_python.so")
    return Unimplemented("Quern does not support the runtime '", config.runtime(), "'");
  return absl::OkStatus();
}

// Prometheus drops a whole scrape for one bad label, and keeps names with two underscores first.
absl::Status CheckMetricTag(std::string_view name) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!name.empty() && name[0] != '_' && std::ranges::all_of(name, fits)) return absl::OkStatus();
  return InvalidArgument(
      "metric_tags: expected a letter or digit, and then letters, digits and underscores, got '",
      name, "'");
}

}  // namespace

absl::StatusOr<std::set<std::string>> CheckConfigFields(const inference::ModelConfig& config) {
  ABSL_RETURN_IF_ERROR(CheckRuntime(config));
  SetFields found;
  SortSetFields(config, "", found);
  if (!found.unsupported.empty())
    return Unimplemented("Quern does not support ", absl::StrJoin(found.unsupported, ", "));
  for (const auto& [name, value] : config.metric_tags()) ABSL_RETURN_IF_ERROR(CheckMetricTag(name));
  return std::move(found.hints);
}

}  // namespace quern
