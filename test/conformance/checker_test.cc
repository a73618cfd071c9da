#include "test/conformance/checker.h"

#include <map>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/engine/device/cpu.h"

namespace quern::conformance {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

TEST(Checker, CatchesAFaultyPlugin) {
  Cpu device({Plugin::Load("test/plugins/libfaulty.so").value()}, 1, 0);
  TestCase test(0);
  ASSERT_TRUE(test.Add("Convolution", {{{1, 2, 4, 4}}, {{3, 2, 1, 1}}}));
  test.Finish(TestCase::Arrangement::kRowMajor);
  const Array expected = Evaluate(test.problem(), test.inputs());

  std::map<std::string, std::string> faults;
  for (const Candidate& candidate : device.ListCandidates(test.problem())) {
    faults[candidate.id] = FindFault(device, test, expected, candidate);
  }
  EXPECT_THAT(faults, ElementsAre(Pair("faulty/failing", "out of order"),
                                  Pair("faulty/idle", HasSubstr("nan instead of")),
                                  Pair("faulty/zeros", HasSubstr("is 0 instead of"))));
}

}  // namespace
}  // namespace quern::conformance
