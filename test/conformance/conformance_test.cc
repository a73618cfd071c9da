// quern-conformance: holds every usable algorithm of a plugin to the float64 reference.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <set>

#include "gtest/gtest.h"
#include "server/engine/device/accelerator.h"
#include "server/engine/device/cpu.h"
#include "test/conformance/checker.h"
#include "test/conformance/families.h"

namespace quern::conformance {
namespace {

std::filesystem::path plugin_file;

class Conformance : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    const absl::StatusOr<std::shared_ptr<const Plugin>> plugin = Plugin::Load(plugin_file);
    if (absl::IsUnavailable(plugin.status())) GTEST_SKIP() << plugin.status().message();
    ASSERT_TRUE(plugin.ok()) << plugin.status();
    for (auto& accelerator : Accelerator::Discover({*plugin}, host_.memory(), 0))
      devices_.push_back(std::move(accelerator));
    if (!devices_.empty()) return;
    // Three threads split work unevenly.
    for (int threads : {1, 2, 3})
      devices_.push_back(std::make_unique<Cpu>(Plugins{*plugin}, threads, 0));
  }

  Cpu host_{{}, 1, 1 << 30};
  std::vector<std::unique_ptr<Device>> devices_;
};

// What follows a colon is a library's configuration, of which there are too many to count apart.
std::string WithoutConfiguration(const std::string& id) { return id.substr(0, id.find(':')); }

double Scale() {
  const char* scale = std::getenv("QUERN_CONFORMANCE_SCALE");
  return scale != nullptr ? std::stod(scale) : 1;
}

TEST_P(Conformance, AgreesWithTheReference) {
  // How often each ran, or else the first reason why not.
  std::map<std::string, int> runs;
  std::map<std::string, std::string> refusals;
  // Each algorithm is reported once, and the others go on.
  std::set<std::string> failed;
  ForEachCase(GetParam(), Scale(), [&](int seed, const TestCase& test) {
    Device& device = *devices_[seed % devices_.size()];
    std::optional<Array> expected;
    std::set<std::string> names;
    for (const Candidate& candidate : device.ListCandidates(test.problem())) {
      EXPECT_TRUE(names.insert(candidate.id).second) << candidate.id << " is listed twice";
      const std::string algorithm = WithoutConfiguration(candidate.id);
      runs[algorithm] += candidate.usable();
      refusals.emplace(algorithm, candidate.unusable_reason);
      if (!candidate.usable() || failed.contains(candidate.id)) continue;
      if (!expected) expected = Evaluate(test.problem(), test.inputs());
      // It has said so itself, and a trial decides whether it may run.
      if ((candidate.flags & QUERN_CANDIDATE_MAY_LOSE_NAN) != 0 &&
          std::ranges::any_of(expected->values, [](double value) { return std::isnan(value); })) {
        EXPECT_EQ(candidate.estimated_seconds, 0) << candidate.id;
        continue;
      }
      const std::string fault = FindFault(device, test, *expected, candidate);
      if (fault.empty()) continue;
      failed.insert(candidate.id);
      ADD_FAILURE() << candidate.id << ": " << fault << "\nseed " << seed
                    << (test.hazard().empty() ? "" : " with ") << test.hazard() << " on "
                    << device.name() << " with " << device.workers() << " threads, "
                    << test.problem().ToString();
    }
    return device.health().status().ok();
  });
  for (const auto& device : devices_) EXPECT_EQ(device->health().status(), absl::OkStatus());
  for (const auto& [algorithm, count] : runs) {
    if (GTEST_FLAG_GET(brief)) break;
    std::cout << "Ran " << algorithm << " " << count << " times"
              << (count == 0 ? ": " + refusals[algorithm] : "") << "\n";
  }
  if (runs.empty()) GTEST_SKIP() << "the plugin has no algorithm for this operator";
}

INSTANTIATE_TEST_SUITE_P(Plugin, Conformance, testing::Range<size_t>(0, Families().size()),
                         [](const auto& info) { return Families()[info.param].name; });

// So that no algorithm passes by never being tried.
TEST_F(Conformance, EveryListedAlgorithmIsTried) {
  std::map<std::string, int> usable;
  for (size_t family = 0; family < Families().size(); ++family) {
    ForEachCase(family, 1, [&](int, const TestCase& test) {
      // Some algorithms need several threads.
      for (const Candidate& candidate : devices_.back()->ListCandidates(test.problem())) {
        usable[test.problem().operations[0].op->name + " " + WithoutConfiguration(candidate.id)] +=
            candidate.usable();
      }
      return true;
    });
  }
  EXPECT_FALSE(usable.empty()) << "it has no algorithm that the suite can check";
  for (const auto& [algorithm, count] : usable) EXPECT_GE(count, 10) << algorithm;
}

}  // namespace
}  // namespace quern::conformance

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (argc != 2 || argv[1][0] == '-') {
    std::cerr << "Usage: quern-conformance PLUGIN.so [--gtest_filter='*/Softmax']\n";
    return 2;
  }
  quern::conformance::plugin_file = argv[1];
  return RUN_ALL_TESTS();
}
