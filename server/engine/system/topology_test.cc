#include "server/engine/system/topology.h"

#include <cstdlib>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace quern {
namespace {

using Domain = Topology::Domain;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::SizeIs;

Topology Described(const char* description, int threads) {
  setenv("HWLOC_SYNTHETIC", description, 1);
  Topology topology = Topology::OfThisMachine(threads);
  unsetenv("HWLOC_SYNTHETIC");
  return topology;
}

TEST(Topology, HasADomainForEachCache) {
  const Topology topology = Described("numa:2 l3:12 core:8 pu:1", 192);
  EXPECT_THAT(topology.domains, AllOf(SizeIs(24), Each(Field(&Domain::cores, 8)),
                                      Each(Field(&Domain::processors, SizeIs(8)))));
  EXPECT_EQ(topology.CoresOfLargestNode(), 96);
  EXPECT_THAT(topology.domains[13].processors, ElementsAre(104, 105, 106, 107, 108, 109, 110, 111));
  EXPECT_EQ(topology.domains[13].node, 1);
}

TEST(Topology, BindsNothingWhereThatWouldGainNothingOrPin) {
  for (const char* machine : {"l3:1 core:8 pu:1", "l3:8 core:1 pu:1", "numa:8 l3:1 core:1 pu:1"})
    EXPECT_THAT(Described(machine, 8).domains, ElementsAre(Domain{.cores = 8})) << machine;
  EXPECT_THAT(Described("l3:8 core:8 pu:1", 4).domains, ElementsAre(Domain{.cores = 4}));
  EXPECT_THAT(Described("numa:2 core:4 pu:1", 20).domains, ElementsAre(Domain{.cores = 20}));
  EXPECT_THAT(Topology::Fit({}, 3, 0).domains, ElementsAre(Domain{.cores = 3}));
}

TEST(Topology, AQuotaKeepsToTheNodeThatTheDaemonStartedOn) {
  const std::vector<Domain> caches = {
      {0, 0, {0, 1, 2, 3}}, {0, 0, {4, 5, 6, 7}}, {1, 0, {8, 9, 10, 11}}, {1, 0, {12, 13, 14, 15}}};
  EXPECT_THAT(Topology::Fit(caches, 3, 13).domains,
              ElementsAre(Domain{1, 3, {8, 9, 10, 11, 12, 13, 14, 15}}));
  EXPECT_THAT(Topology::Fit(caches, 10, 13).domains,
              ElementsAre(Field(&Domain::cores, 8), Domain{0, 2, {0, 1, 2, 3, 4, 5, 6, 7}}));
}

TEST(Topology, AMaskThatCutsACacheShortLeavesNodes) {
  EXPECT_THAT(
      Topology::Fit({{0, 0, {0, 1, 2, 3}}, {0, 0, {4}}, {1, 0, {8, 9, 10, 11}}}, 9, 0).domains,
      ElementsAre(Domain{0, 5, {0, 1, 2, 3, 4}}, Domain{1, 4, {8, 9, 10, 11}}));
}

}  // namespace
}  // namespace quern
