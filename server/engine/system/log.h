// The daemon's log, on standard error. Control characters are escaped, so that users' text cannot
// forge a line.
#pragma once

#include <string>
#include <string_view>

namespace quern {

// Takes one of spdlog's level names. What gRPC and protobuf log becomes debug lines.
void ConfigureLog(const std::string& level, bool as_json);

void LogDebug(std::string_view message);
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

}  // namespace quern
