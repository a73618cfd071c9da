#include "server/engine/device/helpers.h"

#include <pthread.h>

#include <algorithm>
#include <climits>

#include "server/engine/system/machine.h"

namespace quern {

Helpers::Helpers(const Topology& topology) {
  // With one domain, some team's leader always has one of its cores.
  const int leaders = topology.domains.size() == 1 ? 1 : 0;
  for (size_t domain = 0; domain < topology.domains.size(); ++domain) {
    for (int i = leaders; i < topology.domains[domain].cores; ++i)
      helpers_.emplace_back().domain = domain;
  }
  spare_.reserve(helpers_.size());
  for (Helper& helper : helpers_) {
    helper.thread =
        std::jthread([this, &helper, processors = topology.domains[helper.domain].processors] {
          pthread_setname_np(pthread_self(), "quern-worker");
          BindThisThread(processors);
          SetThreadDeferential(true);
          Serve(helper);
        });
  }
}

Helpers::~Helpers() {
  stopping_ = true;
  for (Helper& helper : helpers_) helper.needs_waking = true;
  Wake(INT_MAX);
  // All of them first, since each looks at the others.
  for (Helper& helper : helpers_) helper.thread.join();
}

void Helpers::Send(Helper& helper, Team* team) {
  const Team* earlier = helper.team.exchange(team);
  if (earlier == team) return;
  ++helper.orders;
  if (earlier == nullptr) helper.needs_waking = true;
}

void Helpers::Deploy(std::span<const Demand> demands) {
  spare_.clear();
  for (Helper& helper : helpers_) {
    const auto own = std::ranges::find(demands, helper.team.load(), &Demand::team);
    if (own != demands.end() && own->by_domain[helper.domain] > 0) {
      --own->by_domain[helper.domain];
    } else {
      spare_.push_back(&helper);
    }
  }
  // Those that are awake go first.
  std::ranges::partition(spare_, [](const Helper* helper) { return helper->team != nullptr; });
  for (Helper* helper : spare_) {
    const auto short_of_help = std::ranges::find_if(
        demands, [&](const Demand& demand) { return demand.by_domain[helper->domain] > 0; });
    if (short_of_help != demands.end()) --short_of_help->by_domain[helper->domain];
    Send(*helper, short_of_help != demands.end() ? short_of_help->team : nullptr);
  }
  // Each wakes others in its turn, which is far quicker than one thread waking them all.
  Wake(2);
}

void Helpers::Wake(int most) {
  for (Helper& helper : helpers_) {
    if (!helper.needs_waking || !helper.needs_waking.exchange(false)) continue;
    ++helper.orders;
    helper.orders.notify_one();
    if (--most == 0) return;
  }
}

void Helpers::Serve(Helper& helper) {
  for (uint32_t given = helper.orders; !stopping_; given = helper.orders) {
    Wake(INT_MAX);
    if (Team* team = helper.team) {
      team->Help(helper.orders, given);
    } else {
      helper.orders.wait(given);
    }
  }
}

}  // namespace quern
