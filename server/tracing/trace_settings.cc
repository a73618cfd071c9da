#include "server/tracing/trace_settings.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "graph/ir/errors.h"

namespace quern {
namespace {

absl::Status SetNumber(std::string_view key, std::span<const std::string> values, int64_t least,
                       int64_t most, std::optional<int64_t>& number) {
  number.reset();
  if (values.empty() || (values.size() == 1 && absl::SimpleAtoi(values[0], &number.emplace()) &&
                         number >= least && number <= most)) {
    return absl::OkStatus();
  }
  return InvalidArgument("expected ", key, " to be one whole number from ", least, " to ", most,
                         ", got '", values[0].substr(0, 40), "'");
}

absl::Status SetLevel(std::span<const std::string> levels, std::optional<bool>& is_on) {
  is_on.reset();
  for (const std::string& given : levels) {
    const std::string level = absl::AsciiStrToUpper(given.substr(0, 40));
    if (level == "TENSORS")
      return Unimplemented("trace_level cannot be TENSORS, since Quern records no tensor's values");
    // MIN and MAX are older names for it.
    const bool is_timestamps = level == "TIMESTAMPS" || level == "MIN" || level == "MAX";
    if (!is_timestamps && level != "OFF" && level != "FALSE")
      return InvalidArgument("expected trace_level to be OFF or TIMESTAMPS, got '", level, "'");
    if (is_on == !is_timestamps) return InvalidArgument("trace_level is both OFF and TIMESTAMPS");
    is_on = is_timestamps;
  }
  return absl::OkStatus();
}

std::pair<std::string, std::string> SplitOnce(std::string_view text, char separator) {
  return absl::StrSplit(text, absl::MaxSplits(separator, 1));
}

}  // namespace

absl::Status TraceSettings::Set(std::string_view key, std::span<const std::string> values) {
  if (key == "trace_level") return SetLevel(values, is_on);
  if (key == "trace_rate") return SetNumber(key, values, 0, UINT32_MAX, rate);
  if (key == "trace_count") return SetNumber(key, values, -1, INT32_MAX, count);
  if (key == "log_frequency") return SetNumber(key, values, 0, UINT32_MAX, traces_per_file);
  // Otherwise a client could write to any of the daemon's files.
  if (key == "trace_file" || key == "trace_mode")
    return Unimplemented("only --trace-config can set ", key);
  return InvalidArgument("there is no trace setting '", key.substr(0, 40), "'");
}

TraceSettings TraceSettings::Or(const TraceSettings& fallback) const {
  return {is_on ? is_on : fallback.is_on, rate ? rate : fallback.rate,
          count ? count : fallback.count,
          traces_per_file ? traces_per_file : fallback.traces_per_file};
}

absl::Status TraceConfig::Set(std::string_view setting) {
  // The queue is allocated whole when the daemon starts.
  constexpr int64_t kMaxSpans = 1 << 20;
  const auto [key, value] = SplitOnce(setting, '=');
  const std::span<const std::string> values(&value, 1);
  if (value.empty()) return InvalidArgument("expected [MODE,]KEY=VALUE, got '", setting, "'");
  if (key == "level" || key == "rate" || key == "count")
    return settings.Set("trace_" + key, values);
  if (key == "triton,log-frequency") return settings.Set("log_frequency", values);
  if (key == "opentelemetry,bsp_max_queue_size")
    return SetNumber(key, values, 1, kMaxSpans, opentelemetry.max_queue_size);
  if (key == "opentelemetry,bsp_max_export_batch_size")
    return SetNumber(key, values, 1, kMaxSpans, opentelemetry.max_batch_size);
  if (key == "opentelemetry,bsp_schedule_delay")
    return SetNumber(key, values, 1, INT32_MAX, opentelemetry.schedule_delay_ms);
  if (key == "mode") {
    uses_opentelemetry = absl::AsciiStrToLower(value) == "opentelemetry";
    if (!uses_opentelemetry && absl::AsciiStrToLower(value) != "triton")
      return InvalidArgument("expected mode to be triton or opentelemetry, got '", value, "'");
  } else if (key == "triton,file") {
    file = value;
  } else if (key == "opentelemetry,url") {
    opentelemetry.url = value;
  } else if (key == "opentelemetry,resource") {
    const auto [name, text] = SplitOnce(value, '=');
    if (name.empty() || text.empty())
      return InvalidArgument("expected ", key, "=KEY=VALUE, got '", setting, "'");
    opentelemetry.resource[name] = text;
  } else {
    return InvalidArgument("there is no trace setting '", key, "'");
  }
  return absl::OkStatus();
}

}  // namespace quern
