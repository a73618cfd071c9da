// Decides which runs have which cores. It has no clock, lock or thread.
//
// Requests of about one length share the cores equally, and leave what they cannot use to much
// longer ones, and those to background work. A run that has had no core for a while gets a short
// slice. A team lies in one domain if it fits, and otherwise in one node.
#pragma once

#include <span>
#include <vector>

#include "server/engine/device/priority.h"
#include "server/engine/system/topology.h"

namespace quern {

class Roster {
 public:
  struct Run {
    Priority::Level level = Priority::kRequest;
    Effort expected;
    // It is being timed, so it takes the largest team or nothing.
    bool needs_full_team = false;

    // The roster sets the rest. A run with no cores waits.
    int size = 0;
    std::vector<int> cores_by_domain;
    // The domain of its first core, now or when it last had any.
    int home = -1;
    // For how long it has had cores, and the same counted for each core.
    absl::Duration held, core_time;

   private:
    friend class Roster;
    // A run that outlasts its estimate counts as what it has become.
    absl::Duration Length() const { return std::max(expected.work, held); }

    uint64_t number_ = 0;
    int target_ = 0;
    absl::Time last_served_, slice_end_;
  };

  explicit Roster(Topology topology);

  // It keeps the address. Neither changes the cores of any other run.
  void Add(Run& run, absl::Time now);
  void Remove(Run& run, absl::Time now);

  // Shares out the cores. Returns when that is next due, if no run comes or goes. Once it has met
  // as many runs, it allocates nothing.
  absl::Time Assign(absl::Time now);

 private:
  using Runs = std::span<Run*>;

  void Account(absl::Time now);
  int Wanted(const Run& run) const;
  // Returns when the next slice may begin or end.
  absl::Time GrantSlices(absl::Time now);
  void SeatByRank(absl::Time now);
  // Sets the targets of runs that rank alike, and returns how many cores they could use.
  int ShareOut(Runs peers, int cores) const;
  int Room(const Run& run, int domain) const;
  void Seat(Run& run, int home);
  void SeatAll(Runs peers);
  bool Enlarge(Run& run);
  void Give(Run& run, int domain, int cores);
  // In the node of `domain`.
  int EmptiestNeighbour(int domain) const;

  const Topology topology_;
  const int cores_, largest_team_, largest_domain_;
  // In order of arrival, and in order of their claims.
  std::vector<Run*> runs_, ranked_;
  std::vector<int> free_by_domain_;
  uint64_t next_number_ = 0;
  absl::Time accounted_, last_request_end_ = absl::InfinitePast();
};

}  // namespace quern
