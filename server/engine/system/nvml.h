#pragma once

#include <optional>
#include <string>

namespace quern {

// What NVIDIA's driver says of a whole GPU, with all that runs on it. Each figure is absent if the
// GPU does not give it.
struct GpuLoad {
  // As in "GPU-01234567-89ab-cdef-0123-456789abcdef".
  std::string uuid;
  // From 0 to 1.
  std::optional<double> utilization;
  std::optional<double> total_bytes, used_bytes, watts, most_watts, joules;
};

// Takes the GPU's UUID as 32 hexadecimal digits. The first call loads NVML. Empty if that is
// missing, or does not know the GPU. Thread-safe.
std::optional<GpuLoad> ReadGpuLoad(std::string_view digits);

}  // namespace quern
