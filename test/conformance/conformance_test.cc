// Holds every usable algorithm of the plugin that QUERN_PLUGIN names to the float64 reference.
#include <cstdlib>
#include <map>
#include <set>

#include "gtest/gtest.h"
#include "test/conformance/checker.h"
#include "test/conformance/families.h"

namespace quern::conformance {
namespace {

class Conformance : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    // Three threads split work unevenly.
    for (int threads : {1, 2, 3}) {
      absl::StatusOr<std::unique_ptr<Plugin>> plugin = Plugin::Load(std::getenv("QUERN_PLUGIN"));
      if (absl::IsUnavailable(plugin.status())) GTEST_SKIP() << plugin.status().message();
      ASSERT_TRUE(plugin.ok()) << plugin.status();
      std::vector<std::unique_ptr<Plugin>> plugins;
      plugins.push_back(*std::move(plugin));
      devices_.push_back(std::make_unique<Device>(std::move(plugins), threads, 0));
    }
  }

  std::vector<std::unique_ptr<Device>> devices_;
};

TEST_P(Conformance, AgreesWithTheReference) {
  const Family& family = Families()[GetParam()];
  const char* scale = std::getenv("QUERN_CONFORMANCE_SCALE");
  const int cases = family.cases * (scale != nullptr ? std::stoi(scale) : 1);
  bool listed = false;
  for (int seed = 0; seed < cases; ++seed) {
    TestCase test(GetParam() * 1'000'000 + seed);
    if (!family.draw(test)) continue;
    Device& device = *devices_[seed % devices_.size()];
    std::optional<Array> expected;
    std::set<std::string> names;
    for (const Candidate& candidate : device.ListCandidates(test.problem())) {
      ASSERT_TRUE(names.insert(candidate.id).second) << candidate.id << " is listed twice";
      listed = true;
      if (!candidate.usable()) continue;
      if (!expected) expected = Evaluate(test.problem(), test.inputs());
      ASSERT_EQ(FindFault(device, test, *expected, candidate), "")
          << candidate.id << ", seed " << seed << ", " << device.threads() << " threads, "
          << test.problem().ToString();
    }
  }
  if (!listed) GTEST_SKIP() << "the plugin has no algorithm for this operator";
}

INSTANTIATE_TEST_SUITE_P(Plugin, Conformance, testing::Range<size_t>(0, Families().size()),
                         [](const auto& info) { return Families()[info.param].name; });

// So that no algorithm passes by never being tried.
TEST_F(Conformance, EveryListedAlgorithmIsTried) {
  std::map<std::string, int> usable;
  for (size_t index = 0; index < Families().size(); ++index) {
    const Family& family = Families()[index];
    for (int seed = 0; seed < family.cases; ++seed) {
      TestCase test(index * 1'000'000 + seed);
      if (!family.draw(test)) continue;
      for (const Candidate& candidate : devices_[0]->ListCandidates(test.problem())) {
        usable[test.problem().operations[0].op->name + " " + candidate.id] +=
            candidate.usable() ? 1 : 0;
      }
    }
  }
  EXPECT_FALSE(usable.empty());
  for (const auto& [algorithm, count] : usable) EXPECT_GE(count, 10) << algorithm;
}

}  // namespace
}  // namespace quern::conformance
