#include "server/engine/system/log.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace quern {
namespace {

spdlog::logger& Logger() {
  static const std::shared_ptr<spdlog::logger> logger = spdlog::stderr_color_mt("quernd");
  return *logger;
}

void Log(spdlog::level::level_enum level, std::string_view message) {
  std::string line;
  for (const char& c : message) {
    line += absl::ascii_iscntrl(c) ? absl::CHexEscape({&c, 1}) : std::string(1, c);
  }
  Logger().log(level, line);
}

}  // namespace

void ConfigureLog(const std::string& level) {
  Logger().set_pattern("%Y-%m-%dT%H:%M:%S.%e %^%l%$ %v");
  Logger().set_level(spdlog::level::from_str(level));
}

void LogDebug(std::string_view message) { Log(spdlog::level::debug, message); }
void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }
void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }
void LogError(std::string_view message) { Log(spdlog::level::err, message); }

}  // namespace quern
