#pragma once

#include <span>
#include <vector>

namespace quern {

// The cores that the daemon computes on, grouped by the memory that they are near.
struct Topology {
  // Cores that share a last-level cache, or else a NUMA node.
  struct Domain {
    bool operator==(const Domain&) const = default;

    int node = 0;
    // How many threads compute here at once.
    int cores = 0;
    // The system's numbers for where those may run. If empty, they may run anywhere.
    std::vector<int> processors;
  };

  // Asks hwloc, and keeps to the process's affinity mask.
  static Topology OfThisMachine(int threads);
  // `caches` has the processors that are allowed. With fewer threads than those, as under a quota,
  // other daemons probably share the machine. The threads then keep only to a node, beginning with
  // that of the processor `here`, which the system chose for being free.
  static Topology Fit(std::vector<Domain> caches, int threads, int here);

  int Cores() const;
  // A team never spans two nodes, so this is also the largest team.
  int CoresOfLargestNode() const;
  int CoresOfLargestDomain() const;
  std::vector<int> Processors() const;

  // Those of a node are neighbours.
  std::vector<Domain> domains;
};

// Does nothing if the list is empty, or if the system refuses.
void BindThisThread(std::span<const int> processors);

}  // namespace quern
