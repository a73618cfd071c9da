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

// Lets the system interrupt the calling thread at once for any other that wakes, such as one that
// brings a request. Its share of the processor stays the same. It takes Linux 6.12.
void SetThreadDeferential(bool defers);

// What of this process is in memory and backed by no file.
int64_t AnonymousResidentBytes();

// Of the whole machine. Ticks count from its start.
struct MachineLoad {
  int64_t busy_ticks = 0, ticks = 0;
  int64_t used_bytes = 0, total_bytes = 0;
};
MachineLoad ReadMachineLoad();

}  // namespace quern
