#pragma once

#include <span>
#include <string>

#include "plugins/sdk/algorithm.h"

namespace quern::sdk {

// A plugin that serves the CPU.
struct CpuPlugin {
  const char* name;
  // Prepares the plugin and returns QuernDeviceInfo::description. May throw Error.
  std::string (*open)();
  std::span<const Algorithm> algorithms;
};

// What quern_plugin_query returns. Each shared object has its own copy of this glue.
const QuernPluginApi* Export(const CpuPlugin& plugin);

}  // namespace quern::sdk
