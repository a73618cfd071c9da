#include "plugins/sdk/plugin.h"

#include "plugins/cuda/device/gpu.h"

extern "C" const QuernPluginApi* quern_plugin_query(const QuernHostApi* /*host*/) {
  return quern::sdk::Export("cuda", quern::cuda::Gpu::OpenAll);
}
