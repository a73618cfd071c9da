#include "server/engine/system/nvml.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace quern {
namespace {

// It comes with the driver and not with the toolkit, so it has no header here. Its functions
// return 0 if they succeed.
template <typename... Arguments>
bool CallNvml(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

void* OpenNvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr && CallNvml(library, "nvmlInit_v2") ? library : nullptr;
}

}  // namespace

std::optional<GpuLoad> ReadGpuLoad(std::string_view digits) {
  static void* const library = OpenNvml();
  if (library == nullptr || digits.size() != 32) return {};
  GpuLoad load{absl::StrCat("GPU-", digits.substr(0, 8), "-", digits.substr(8, 4), "-",
                            digits.substr(12, 4), "-", digits.substr(16, 4), "-",
                            digits.substr(20))};
  const void* gpu = nullptr;
  if (!CallNvml(library, "nvmlDeviceGetHandleByUUID", load.uuid.c_str(), &gpu)) return {};
  // Percentages of the cores and of the memory's bus.
  if (std::array<unsigned, 2> rates{};
      CallNvml(library, "nvmlDeviceGetUtilizationRates", gpu, rates.data()))
    load.utilization = rates[0] / 100.0;
  // The total, the free and the used.
  if (std::array<uint64_t, 3> bytes{};
      CallNvml(library, "nvmlDeviceGetMemoryInfo", gpu, bytes.data())) {
    load.total_bytes = static_cast<double>(bytes[0]);
    load.used_bytes = static_cast<double>(bytes[2]);
  }
  const auto in_thousandths = [&](const char* name, auto value) -> std::optional<double> {
    if (!CallNvml(library, name, gpu, &value)) return {};
    return static_cast<double>(value) / 1000;
  };
  load.watts = in_thousandths("nvmlDeviceGetPowerUsage", unsigned{});
  load.most_watts = in_thousandths("nvmlDeviceGetPowerManagementLimit", unsigned{});
  load.joules = in_thousandths("nvmlDeviceGetTotalEnergyConsumption", uint64_t{});
  return load;
}

}  // namespace quern
