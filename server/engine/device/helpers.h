#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <thread>

#include "server/engine/device/team.h"
#include "server/engine/system/topology.h"

namespace quern {

// The threads that help teams. Each keeps to one domain, and sleeps while it has no team.
class Helpers {
 public:
  struct Demand {
    Team* team;
    // How many helpers it needs in each domain. Deploy counts them down.
    std::span<int> by_domain;
  };

  explicit Helpers(const Topology& topology);
  ~Helpers();

  // Helpers stay with their teams where they can, and the rest move or sleep after their tasks.
  // One thread at a time may call it. The teams must outlive the helpers.
  void Deploy(std::span<const Demand> demands);

 private:
  struct alignas(64) Helper {
    // It changes whenever the helper should look at `team` again.
    std::atomic<uint32_t> orders = 0;
    std::atomic<Team*> team = nullptr;
    // It has a team now, but may still be asleep.
    std::atomic<bool> needs_waking = false;
    size_t domain = 0;
    std::jthread thread;
  };

  void Send(Helper& helper, Team* team);
  void Wake(int most);
  void Serve(Helper& helper);

  std::atomic<bool> stopping_ = false;
  std::deque<Helper> helpers_;
  // Those that Deploy has yet to find a team for.
  std::vector<Helper*> spare_;
};

}  // namespace quern
