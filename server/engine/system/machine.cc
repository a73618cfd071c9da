#include "server/engine/system/machine.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/engine/system/cgroup.h"

namespace quern {

int UsableProcessors() {
  cpu_set_t mask;
  const int64_t count = sched_getaffinity(0, sizeof(mask), &mask) == 0
                            ? CPU_COUNT(&mask)
                            : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::max<int64_t>(std::min(count, CgroupLimits::Read().processors), 1));
}

int64_t UsableMemoryBytes() {
  return std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                  CgroupLimits::Read().memory_bytes);
}

int64_t LastLevelCacheBytes() {
  int64_t kibibytes = 1024;
  for (int index = 0; index < 8; ++index) {
    int64_t size = 0;
    std::ifstream(absl::StrCat("/sys/devices/system/cpu/cpu0/cache/index", index, "/size")) >> size;
    kibibytes = std::max(kibibytes, size);
  }
  return kibibytes << 10;
}

std::string ProcessorModel() {
  std::string name = "CPU", details;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const std::pair<std::string_view, std::string_view> field = absl::StrSplit(line, ':');
    const std::string_view key = absl::StripAsciiWhitespace(field.first);
    const std::string_view value = absl::StripAsciiWhitespace(field.second);
    if (key == "model name") name = value;
    // Virtual machines often have a generic name.
    if (key == "cpu family" || key == "model" || key == "CPU implementer" || key == "CPU part") {
      absl::StrAppend(&details, details.empty() ? "" : ", ", key, " ", value);
    }
  }
  return absl::StrCat(name, " (", details, ")");
}

// A thread that wakes goes before one that has asked for longer slices than its own.
void SetThreadDeferential(bool defers) {
  constexpr uint64_t kLongerThanAnyDefaultNs = 5'000'000;
  // The kernel's sched_attr, which the C library does not declare.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.slice_ns = defers ? kLongerThanAnyDefaultNs : 0;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

int64_t AnonymousResidentBytes() {
  int64_t mapped_pages = 0, resident_pages = 0, file_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages >> file_pages;
  return (resident_pages - file_pages) * sysconf(_SC_PAGESIZE);
}

MachineLoad ReadMachineLoad() {
  MachineLoad load;
  std::string word;
  std::ifstream times("/proc/stat");
  times >> word;
  constexpr int kIdle = 3, kWaitingForDisk = 4, kKinds = 8;
  for (int64_t kind = 0, ticks = 0; kind < kKinds && times >> ticks; ++kind) {
    load.ticks += ticks;
    if (kind != kIdle && kind != kWaitingForDisk) load.busy_ticks += ticks;
  }
  std::ifstream memory("/proc/meminfo");
  for (int64_t kibibytes = 0; memory >> word >> kibibytes; std::getline(memory, word)) {
    if (word == "MemTotal:") load.total_bytes = kibibytes << 10;
    if (word == "MemAvailable:") load.used_bytes = load.total_bytes - (kibibytes << 10);
  }
  return load;
}

}  // namespace quern
