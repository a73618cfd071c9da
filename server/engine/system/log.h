// The daemon's log. Thread-safe. Control characters are escaped, so that users' text cannot
// forge a line.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace quern {

// All but `json` are the same lines of text. The last two are Triton's names.
inline constexpr std::string_view kLogFormats[] = {"text", "json", "default", "ISO8601"};

struct LogSettings {
  static LogSettings Silent() { return {.info = false, .warning = false, .error = false}; }

  bool info = true, warning = true, error = true;
  // Debug lines are written if it is above 0.
  uint32_t verbose_level = 0;
  std::string format = "text";
  // It is appended to. If it is empty, the log goes to standard error.
  std::string file;
};

// Call it once. What gRPC and protobuf log becomes debug lines. If it cannot open the file, it
// fails and logs to standard error.
absl::Status StartLog(const LogSettings& settings);
LogSettings CurrentLogSettings();
// The file stays as it is.
void ChangeLogSettings(const LogSettings& settings);

void LogDebug(std::string_view message);
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

}  // namespace quern
