#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"

namespace quern {

// What clients may change, for one model or for all. One that is unset follows the next level up.
struct TraceSettings {
  static TraceSettings Defaults() { return {false, 1000, -1, 0}; }

  // By Triton's keys: trace_level, trace_rate, trace_count and log_frequency. No values unsets it.
  absl::Status Set(std::string_view key, std::span<const std::string> values);
  TraceSettings Or(const TraceSettings& fallback) const;
  bool operator==(const TraceSettings&) const = default;

  std::optional<bool> is_on;
  // One request in this many is traced. With 0, only those that bring a caller's context are.
  std::optional<int64_t> rate;
  // How many more are traced, or -1 for no end.
  std::optional<int64_t> count;
  // 0 puts them all in one file.
  std::optional<int64_t> traces_per_file;
};

// What the flags say.
struct TraceConfig {
  // Takes a value of --trace-config: KEY=VALUE, or MODE,KEY=VALUE.
  absl::Status Set(std::string_view setting);

  bool uses_opentelemetry = false;
  TraceSettings settings;
  std::string file;

  // What is empty or unset is left to the library, which reads the OTEL_* variables.
  struct OpenTelemetry {
    std::string url;
    std::map<std::string, std::string> resource;
    std::optional<int64_t> max_queue_size, schedule_delay_ms, max_batch_size;
  } opentelemetry;
};

}  // namespace quern
