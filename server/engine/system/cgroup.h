#pragma once

#include <cstdint>
#include <filesystem>

namespace quern {

// The tightest limits that a process's cgroups and their ancestors set, under either version.
struct CgroupLimits {
  static CgroupLimits Read(const std::filesystem::path& membership = "/proc/self/cgroup",
                           const std::filesystem::path& root = "/sys/fs/cgroup");

  // Rounded down, because a throttled thread stalls all the others at the end of a layer.
  int64_t processors = INT64_MAX;
  int64_t memory_bytes = INT64_MAX;
};

}  // namespace quern
