#include "server/engine/system/topology.h"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <map>
#include <memory>

namespace quern {
namespace {

using Domains = std::vector<Topology::Domain>;

// Binding to a smaller group is close to pinning, and some virtual machines give each processor a
// cache and a node of its own.
constexpr int kMinDomainProcessors = 4;

bool HasSmallDomain(const Domains& domains) {
  return std::ranges::any_of(domains, [](const Topology::Domain& domain) {
    return std::ssize(domain.processors) < kMinDomainProcessors;
  });
}

Domains MergeByNode(const Domains& caches) {
  Domains nodes;
  for (const Topology::Domain& cache : caches) {
    if (nodes.empty() || nodes.back().node != cache.node) nodes.push_back({.node = cache.node});
    std::ranges::copy(cache.processors, std::back_inserter(nodes.back().processors));
  }
  return nodes;
}

// Empty if hwloc cannot read the machine.
Domains FindAllowedCaches() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) return {};
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(machine,
                                                                          hwloc_topology_destroy);
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc(),
                                                                          hwloc_bitmap_free);
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(machine) != 0 ||
      hwloc_get_cpubind(machine, allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    return {};
  }
  std::map<std::pair<int, unsigned>, std::vector<int>> by_node_and_cache;
  for (hwloc_obj_t processor = nullptr;
       (processor = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, processor)) != nullptr;) {
    if (hwloc_bitmap_isset(allowed.get(), processor->os_index) == 0) continue;
    const hwloc_obj* cache = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_L3CACHE, processor);
    by_node_and_cache[{hwloc_bitmap_first(processor->nodeset), cache ? cache->logical_index : 0}]
        .push_back(static_cast<int>(processor->os_index));
  }
  Domains caches;
  for (auto& [key, processors] : by_node_and_cache)
    caches.push_back({.node = key.first, .processors = std::move(processors)});
  return caches;
}

}  // namespace

Topology Topology::OfThisMachine(int threads) {
  return Fit(FindAllowedCaches(), threads, sched_getcpu());
}

Topology Topology::Fit(Domains caches, int threads, int here) {
  Topology fitted{std::move(caches)};
  Domains& domains = fitted.domains;
  const int64_t allowed = std::ssize(fitted.Processors());
  if (threads < allowed || HasSmallDomain(domains)) domains = MergeByNode(domains);
  if (threads > allowed || domains.size() == 1 || HasSmallDomain(domains))
    return {{{.cores = threads}}};
  if (threads < allowed) {
    const auto own = std::ranges::find_if(domains, [&](const Domain& node) {
      return std::ranges::count(node.processors, here) != 0;
    });
    std::ranges::rotate(domains, own);
  }
  // Each is filled before the next is begun, so that a lone request's team is as large as can be.
  for (int left = threads; Domain& domain : domains) {
    domain.cores = std::min(left, static_cast<int>(domain.processors.size()));
    left -= domain.cores;
  }
  std::erase_if(domains, [](const Domain& domain) { return domain.cores == 0; });
  return fitted;
}

int Topology::Cores() const {
  int cores = 0;
  for (const Domain& domain : domains) cores += domain.cores;
  return cores;
}

int Topology::CoresOfLargestNode() const {
  std::map<int, int> by_node;
  int most = 0;
  for (const Domain& domain : domains) most = std::max(most, by_node[domain.node] += domain.cores);
  return most;
}

int Topology::CoresOfLargestDomain() const {
  return std::ranges::max_element(domains, {}, &Domain::cores)->cores;
}

std::vector<int> Topology::Processors() const {
  std::vector<int> all;
  for (const Domain& domain : domains)
    std::ranges::copy(domain.processors, std::back_inserter(all));
  return all;
}

void BindThisThread(std::span<const int> processors) {
  if (processors.empty()) return;
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (int processor : processors) CPU_SET(processor, &mask);
  sched_setaffinity(0, sizeof(mask), &mask);
}

}  // namespace quern
