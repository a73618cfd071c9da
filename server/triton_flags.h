// What it takes for `tritonserver`'s command lines to work as they are.
#pragma once

#include <string>
#include <vector>

#include "server/flags.h"

namespace CLI {
class App;
}

namespace quern {

inline constexpr const char* kTritonGroup = "Triton";

// Adds, to that group, Triton's names for Quern's settings and the flags that are ignored or
// refused.
void AddTritonFlags(CLI::App& app, Flags& flags);

// The arguments without a leading `tritonserver`, and with `--flag true` as `--flag=true`.
std::vector<std::string> RespellArguments(const CLI::App& app, int argc, char** argv);

}  // namespace quern
