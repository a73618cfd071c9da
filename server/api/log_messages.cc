#include "server/api/log_messages.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "graph/ir/errors.h"
#include "server/engine/system/log.h"
#include "server/engine/system/text.h"

namespace quern::api {
namespace {

using LogValue = inference::LogSettingsRequest::SettingValue;

constexpr std::pair<std::string_view, bool LogSettings::*> kLogSwitches[] = {
    {"log_info", &LogSettings::info},
    {"log_warning", &LogSettings::warning},
    {"log_error", &LogSettings::error},
};

absl::Status SetLogSetting(const std::string& key, const LogValue& value, LogSettings& settings) {
  for (const auto& [name, member] : kLogSwitches) {
    if (key != name) continue;
    if (!value.has_bool_param()) return InvalidArgument("expected ", key, " to be true or false");
    settings.*member = value.bool_param();
    return absl::OkStatus();
  }
  if (key == "log_verbose_level") {
    if (!value.has_uint32_param()) return InvalidArgument("expected ", key, " to be 0 or more");
    settings.verbose_level = value.uint32_param();
  } else if (key == "log_format") {
    if (std::ranges::count(kLogFormats, value.string_param()) == 0)
      return InvalidArgument("expected ", key, " to be one of ", absl::StrJoin(kLogFormats, ", "));
    settings.format = value.string_param();
  } else if (key == "log_file") {
    // Otherwise a client could write to any of the daemon's files.
    return absl::UnimplementedError("only --log-file can set log_file");
  } else {
    return InvalidArgument("there is no log setting '", key, "'");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<inference::LogSettingsResponse> UpdateLog(
    const inference::LogSettingsRequest& request) {
  constinit static absl::Mutex one_at_a_time(absl::kConstInit);
  const absl::MutexLock lock(one_at_a_time);
  LogSettings settings = CurrentLogSettings();
  for (const auto& [key, value] : request.settings())
    ABSL_RETURN_IF_ERROR(SetLogSetting(key, value, settings));
  ChangeLogSettings(settings);

  inference::LogSettingsResponse response;
  auto& reply = *response.mutable_settings();
  for (const auto& [name, member] : kLogSwitches) reply[name].set_bool_param(settings.*member);
  reply["log_verbose_level"].set_uint32_param(settings.verbose_level);
  reply["log_format"].set_string_param(settings.format);
  reply["log_file"].set_string_param(AsUtf8(settings.file));
  return response;
}

}  // namespace quern::api
