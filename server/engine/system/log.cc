#include "server/engine/system/log.h"

#include <algorithm>
#include <mutex>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/engine/system/text.h"
#include "spdlog/sinks/basic_file_sink.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace quern {
namespace {

struct LogState {
  bool Writes(spdlog::level::level_enum level) const {
    return level == spdlog::level::debug  ? settings.verbose_level > 0
           : level == spdlog::level::info ? settings.info
           : level == spdlog::level::warn ? settings.warning
                                          : settings.error;
  }

  // Not Abseil's, which may log.
  std::mutex mutex;
  LogSettings settings;
  spdlog::logger logger{"quernd", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
};

LogState& TheLog() {
  // It is never freed, since libraries may log while the process exits.
  static auto* const state = new LogState;
  return *state;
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
  LogState& log = TheLog();
  const std::scoped_lock lock(log.mutex);
  if (log.Writes(level))
    log.logger.log(level, log.settings.format == "json" ? JsonString(message) : AsOneLine(message));
}

class LibrarySink : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    const bool fatal = entry.log_severity() == absl::LogSeverity::kFatal;
    Log(fatal ? spdlog::level::err : spdlog::level::debug, entry.text_message());
  }
};

}  // namespace

absl::Status StartLog(const LogSettings& settings) {
  static auto* const sink = new LibrarySink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink);
  LogState& log = TheLog();
  log.logger.set_level(spdlog::level::debug);
  log.logger.flush_on(spdlog::level::debug);
  absl::Status status;
  try {
    if (!settings.file.empty())
      log.logger.sinks() = {std::make_shared<spdlog::sinks::basic_file_sink_mt>(settings.file)};
    log.settings.file = settings.file;
  } catch (const spdlog::spdlog_ex& error) {
    status = absl::FailedPreconditionError(absl::StrCat("--log-file: ", error.what()));
  }
  ChangeLogSettings(settings);
  return status;
}

LogSettings CurrentLogSettings() {
  const std::scoped_lock lock(TheLog().mutex);
  return TheLog().settings;
}

void ChangeLogSettings(const LogSettings& settings) {
  LogState& log = TheLog();
  const std::scoped_lock lock(log.mutex);
  log.settings.file = std::exchange(log.settings, settings).file;
  log.logger.set_pattern(settings.format == "json"
                             ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","message":%v})"
                             : "%Y-%m-%dT%H:%M:%S.%e %^%l%$ %v");
}

void LogDebug(std::string_view message) { Log(spdlog::level::debug, message); }
void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }
void LogError(std::string_view message) { Log(spdlog::level::err, message); }

}  // namespace quern
