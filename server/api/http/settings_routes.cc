#include "server/api/http/settings_routes.h"

#include "absl/strings/str_join.h"
#include "server/api/http/json_requests.h"
#include "server/api/log_messages.h"
#include "server/api/trace_messages.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

// `as_json` takes a key and its value.
HttpReply AsSettingsObject(const auto& settings, auto as_json) {
  const auto member = [&](std::string* out, const auto& setting) {
    absl::StrAppend(out, JsonString(setting.first), ":", as_json(setting.first, setting.second));
  };
  return {.body = absl::StrCat("{", absl::StrJoin(settings, ",", member), "}")};
}

}  // namespace

absl::StatusOr<HttpReply> ServeLogSettings(std::string_view json) {
  ABSL_ASSIGN_OR_RETURN(const inference::LogSettingsRequest request, ParseLogRequest(json));
  ABSL_ASSIGN_OR_RETURN(const inference::LogSettingsResponse response, UpdateLog(request));
  return AsSettingsObject(response.settings(), [](const std::string&, const auto& value) {
    return value.has_string_param()   ? JsonString(value.string_param())
           : value.has_uint32_param() ? absl::StrCat(value.uint32_param())
           : value.bool_param()       ? "true"
                                      : "false";
  });
}

absl::StatusOr<HttpReply> ServeTraceSettings(Core& core, const std::string& model,
                                             std::string_view json) {
  ABSL_ASSIGN_OR_RETURN(inference::TraceSettingRequest request, ParseTraceRequest(json));
  request.set_model_name(model);
  ABSL_ASSIGN_OR_RETURN(const inference::TraceSettingResponse response,
                        UpdateTracing(core, request));
  return AsSettingsObject(response.settings(), [](const std::string& key, const auto& values) {
    const std::string text = JsonString(values.value(0));
    return key == "trace_level" ? absl::StrCat("[", text, "]") : text;
  });
}

}  // namespace quern::api
