#include "server/engine/system/cgroup.h"

#include <fstream>
#include <map>
#include <string>
#include <utility>

#include "gtest/gtest.h"

namespace quern {
namespace {

using Limits = std::pair<int64_t, int64_t>;
// What version 1 shows where no limit is set.
constexpr char kNoLimit[] = "9223372036854771712";

// The processors and the bytes that a process gets, with these files under /sys/fs/cgroup.
Limits LimitsOf(const std::string& membership, const std::map<std::string, std::string>& files) {
  const std::filesystem::path folder = std::filesystem::path(testing::TempDir()) / "machine";
  std::filesystem::remove_all(folder);
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((folder / "root" / name).parent_path());
    std::ofstream(folder / "root" / name) << content << '\n';
  }
  std::ofstream(folder / "membership") << membership;
  const CgroupLimits limits = CgroupLimits::Read(folder / "membership", folder / "root");
  return {limits.processors, limits.memory_bytes};
}

TEST(CgroupTest, AUnitUnderVersion1) {
  EXPECT_EQ(LimitsOf("5:cpuset:/other\n4:cpu,cpuacct:/system.slice/q.service\n"
                     "3:memory:/system.slice/q.service\n0::/system.slice/q.service\n",
                     {{"cpu,cpuacct/cpu.cfs_quota_us", "-1"},
                      {"cpu,cpuacct/cpu.cfs_period_us", "100000"},
                      {"cpu,cpuacct/other/cpu.cfs_quota_us", "100000"},
                      {"cpu,cpuacct/other/cpu.cfs_period_us", "100000"},
                      {"cpu,cpuacct/system.slice/q.service/cpu.cfs_quota_us", "350000"},
                      {"cpu,cpuacct/system.slice/q.service/cpu.cfs_period_us", "100000"},
                      {"memory/memory.limit_in_bytes", kNoLimit},
                      {"memory/system.slice/other.service/memory.limit_in_bytes", "1000"},
                      {"memory/system.slice/q.service/memory.limit_in_bytes", "5000"}}),
            Limits(3, 5000));
}

TEST(CgroupTest, ASliceBoundsItsUnitsUnderVersion1) {
  EXPECT_EQ(LimitsOf("4:cpuacct,cpu:/a.slice/q:1.service\n3:memory:/a.slice/q:1.service\n",
                     {{"cpu/a.slice/cpu.cfs_quota_us", "100000"},
                      {"cpu/a.slice/cpu.cfs_period_us", "50000"},
                      {"cpu/a.slice/q:1.service/cpu.cfs_quota_us", "-1"},
                      {"memory/a.slice/memory.limit_in_bytes", "4000"},
                      {"memory/a.slice/q:1.service/memory.limit_in_bytes", kNoLimit}}),
            Limits(2, 4000));
}

TEST(CgroupTest, AContainerSeesOnlyItsOwnPartUnderVersion1) {
  const std::map<std::string, std::string> files = {
      {"cpu/cpu.cfs_quota_us", "400000"},
      {"cpu/cpu.cfs_period_us", "100000"},
      {"memory/memory.limit_in_bytes", kNoLimit},
      {"memory/memory.stat", "cache 12\nhierarchical_memory_limit 8000\ntotal_rss 7"},
      {"memory/q.service/memory.limit_in_bytes", "6000"}};
  EXPECT_EQ(LimitsOf("4:cpu:/docker/ab\n3:memory:/docker/ab\n", files), Limits(4, 8000));
  EXPECT_EQ(LimitsOf("4:cpu:/docker/ab\n3:memory:/docker/ab/q.service\n", files), Limits(4, 6000));
}

TEST(CgroupTest, TheTightestOfNestedGroupsCountsUnderVersion2) {
  const std::map<std::string, std::string> files = {
      {"a/cpu.max", "200000 100000"}, {"a/memory.max", "9000"},    {"a/memory.high", "max"},
      {"a/b/cpu.max", "max 100000"},  {"a/b/memory.max", "max"},   {"a/b/memory.high", "7000"},
      {"a/b/c/memory.high", "8000"},  {"a/b/d/memory.max", "3000"}};
  EXPECT_EQ(LimitsOf("0::/a\n", files), Limits(2, 9000));
  EXPECT_EQ(LimitsOf("0::/a/b/c\n", files), Limits(2, 7000));
  EXPECT_EQ(LimitsOf("0::/a/b/d\n", files), Limits(2, 3000));
  EXPECT_EQ(LimitsOf("0::/\n", files), Limits(INT64_MAX, INT64_MAX));
}

TEST(CgroupTest, AContainerIsTheRootUnderVersion2) {
  EXPECT_EQ(LimitsOf("0::/\n", {{"cpu.max", "50000 100000"}, {"memory.high", "2000"}}),
            Limits(0, 2000));
}

}  // namespace
}  // namespace quern
