// What this process may use of the machine, containers included.
#pragma once

#include <cstdint>
#include <string>

namespace quern {

// From the affinity mask and the cgroup's quota.
int UsableProcessors();
// From the physical memory and the cgroup's limit.
int64_t UsableMemoryBytes();
int64_t LastLevelCacheBytes();
// Tells apart processors on which different algorithms may win.
std::string ProcessorModel();

}  // namespace quern
