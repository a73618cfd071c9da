#include "server/engine/system/cgroup.h"

#include <algorithm>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

// Adds the folders of a group and of its ancestors. A container may have only its own part of the
// hierarchy mounted, while the group's path still starts at the host's root.
void AddAncestry(const fs::path& mount, std::string_view group, std::vector<fs::path>& folders) {
  const std::vector<std::string_view> parts = absl::StrSplit(group, '/', absl::SkipEmpty());
  std::span<const std::string_view> visible = parts;
  std::error_code absent;
  while (!visible.empty() && !fs::is_directory(mount / absl::StrJoin(visible, "/"), absent))
    visible = visible.subspan(1);
  folders.push_back(mount);
  for (std::string_view part : visible) folders.push_back(folders.back() / part);
}

// Every folder that may limit the process through this controller.
std::vector<fs::path> CgroupFolders(const fs::path& membership, const fs::path& root,
                                    std::string_view controller) {
  std::vector<fs::path> folders = {root, root / controller};
  std::ifstream file(membership);
  for (std::string line; std::getline(file, line);) {
    // A line is "4:cpu,cpuacct:/group" in version 1, and "0::/group" in version 2.
    const std::vector<std::string_view> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (fields[1].empty()) {
      AddAncestry(root, fields[2], folders);
    } else if (std::ranges::count(controllers, controller) != 0) {
      // Controllers that share a hierarchy are mounted under their joint name, or their own.
      for (std::string_view mount : {fields[1], controller})
        AddAncestry(root / mount, fields[2], folders);
    }
  }
  return folders;
}

int64_t ProcessorLimit(const fs::path& folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INT64_MAX;
}

int64_t MemoryLimit(const fs::path& folder) {
  int64_t bytes = INT64_MAX, limit = 0;
  // Above memory.high a process is not killed, but it is slowed almost to a halt.
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (std::ifstream(folder / file) >> limit) bytes = std::min(bytes, limit);
  }
  // In version 1 this also covers the ancestors that a container cannot see.
  std::ifstream statistics(folder / "memory.stat");
  for (std::string name; statistics >> name >> limit;) {
    if (name == "hierarchical_memory_limit") bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace

CgroupLimits CgroupLimits::Read(const fs::path& membership, const fs::path& root) {
  CgroupLimits limits;
  for (const fs::path& folder : CgroupFolders(membership, root, "cpu"))
    limits.processors = std::min(limits.processors, ProcessorLimit(folder));
  for (const fs::path& folder : CgroupFolders(membership, root, "memory"))
    limits.memory_bytes = std::min(limits.memory_bytes, MemoryLimit(folder));
  return limits;
}

}  // namespace quern
