#include "plugins/sdk/plugin.h"

#include "plugins/cuda/device/gpu.h"

// The host reads this from the file if CUDA's libraries are missing, to tell whether that matters.
[[gnu::used, gnu::retain]] static const char kDriver[] = "QUERN_DRIVER=libcuda.so.1";

extern "C" const QuernPluginApi* quern_plugin_query(const QuernHostApi* /*host*/) {
  return quern::sdk::Export("cuda", quern::cuda::Gpu::OpenAll);
}
