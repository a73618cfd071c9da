// A stand-in for the part of NVML that the daemon calls. It knows the first emulated GPU.
#include <cstdint>
#include <string_view>

namespace {

constexpr int kSuccess = 0, kNotSupported = 3, kNotFound = 6;

template <typename T>
int Give(T* to, T value) {
  *to = value;
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVML's names.
extern "C" {

int nvmlInit_v2() { return kSuccess; }

int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
  if (std::string_view(uuid) != "GPU-00000000-0000-0000-0000-000000000000") return kNotFound;
  return Give<const void*>(device, "the first");
}

int nvmlDeviceGetUtilizationRates(const void*, unsigned* rates) {
  rates[1] = 5;
  return Give(&rates[0], 37U);
}

int nvmlDeviceGetMemoryInfo(const void*, uint64_t* bytes) {
  bytes[1] = 3000;
  bytes[2] = 1000;
  return Give<uint64_t>(&bytes[0], 4000);
}

int nvmlDeviceGetPowerUsage(const void*, unsigned* milliwatts) { return Give(milliwatts, 70'500U); }
// As on a GPU that is split into instances.
int nvmlDeviceGetPowerManagementLimit(const void*, unsigned*) { return kNotSupported; }

int nvmlDeviceGetTotalEnergyConsumption(const void*, uint64_t* millijoules) {
  static uint64_t total = 1'000'000;
  return Give(millijoules, total += 2000);
}
}
// NOLINTEND(readability-identifier-naming)
