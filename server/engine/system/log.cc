#include "server/engine/system/log.h"

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "server/engine/system/text.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace quern {
namespace {

bool writes_json = false;

spdlog::logger& Logger() {
  // It is never freed, since libraries may log while the process exits.
  static auto* const logger =
      new spdlog::logger("quernd", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  return *logger;
}

void Log(spdlog::level::level_enum level, std::string_view message) {
  if (writes_json) return Logger().log(level, JsonString(message));
  std::string line;
  for (const char& c : message) {
    line += absl::ascii_iscntrl(c) ? absl::CHexEscape({&c, 1}) : std::string(1, c);
  }
  Logger().log(level, line);
}

class LibrarySink : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const bool fatal = entry.log_severity() == absl::LogSeverity::kFatal;
    Log(fatal ? spdlog::level::err : spdlog::level::debug, entry.text_message());
  }
};

}  // namespace

void ConfigureLog(const std::string& level, bool as_json) {
  static auto* const sink = new LibrarySink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink);
  writes_json = as_json;
  Logger().set_pattern(as_json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","message":%v})"
                               : "%Y-%m-%dT%H:%M:%S.%e %^%l%$ %v");
  Logger().set_level(spdlog::level::from_str(level));
}

void LogDebug(std::string_view message) { Log(spdlog::level::debug, message); }
void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }
void LogError(std::string_view message) { Log(spdlog::level::err, message); }

}  // namespace quern
