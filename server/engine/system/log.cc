#include "server/engine/system/log.h"

#include <algorithm>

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

// The length of the character at the start if terminals or viewers act on it, or else 0.
size_t ControlBytes(std::string_view text) {
  if (absl::ascii_iscntrl(text[0])) return 1;
  // These are U+0080 to U+009F.
  if (text[0] == '\xC2' && static_cast<unsigned char>(text[1]) < 0xA0) return 2;
  return text.starts_with("\u2028") || text.starts_with("\u2029") ? 3 : 0;
}

std::string AsOneLine(std::string_view message) {
  const std::string text = AsUtf8(message);
  std::string line;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t control_bytes = ControlBytes(rest);
    const std::string_view part = rest.substr(0, std::max<size_t>(control_bytes, 1));
    line += control_bytes > 0 ? absl::CHexEscape(part) : std::string(part);
    rest.remove_prefix(part.size());
  }
  return line;
}

void Log(spdlog::level::level_enum level, std::string_view message) {
  if (writes_json) return Logger().log(level, JsonString(message));
  Logger().log(level, AsOneLine(message));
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
