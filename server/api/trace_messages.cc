#include "server/api/trace_messages.h"

#include "server/engine/system/text.h"

namespace quern::api {

absl::StatusOr<inference::TraceSettingResponse> UpdateTracing(
    Core& core, const inference::TraceSettingRequest& request) {
  const std::string& model = request.model_name();
  ABSL_RETURN_IF_ERROR(model.empty() ? absl::OkStatus() : core.models.Find(model).status());
  const auto change = [&](TraceSettings& own) -> absl::Status {
    for (const auto& [key, given] : request.settings())
      ABSL_RETURN_IF_ERROR(own.Set(key, std::vector(given.value().begin(), given.value().end())));
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(const TraceSettings settings, core.tracer.Update(model, change));

  inference::TraceSettingResponse response;
  auto& reply = *response.mutable_settings();
  const TraceConfig& config = core.tracer.config();
  reply["trace_level"].add_value(*settings.is_on ? "TIMESTAMPS" : "OFF");
  reply["trace_rate"].add_value(absl::StrCat(*settings.rate));
  reply["trace_count"].add_value(absl::StrCat(*settings.count));
  reply["trace_mode"].add_value(config.uses_opentelemetry ? "opentelemetry" : "triton");
  if (config.uses_opentelemetry) return response;
  reply["log_frequency"].add_value(absl::StrCat(*settings.traces_per_file));
  reply["trace_file"].add_value(AsUtf8(config.file));
  return response;
}

}  // namespace quern::api
