#include "server/engine/program/itinerary.h"

namespace quern {

void Itinerary::Add(const std::shared_ptr<PlanCache>& stage, const Plan& plan) {
  // A loop may have new shapes on every trip. Past this, a trip counts as one with earlier shapes.
  constexpr size_t kMaxStops = 1024;
  auto known = positions_.find(plan.signature.get());
  if (known == positions_.end()) {
    planning_time_ += plan.planning_time;
    if (stops_.size() >= kMaxStops) known = positions_.find(stage.get());
  }
  if (known != positions_.end()) {
    ++stops_[known->second].runs;
    return;
  }
  positions_[plan.signature.get()] = stops_.size();
  positions_[stage.get()] = stops_.size();
  stops_.push_back({.stage = stage, .signature = plan.signature, .runs = 1});
}

void Itinerary::Add(const std::shared_ptr<const HostNode>& host, absl::Duration time) {
  const auto [known, added] = positions_.try_emplace(host.get(), stops_.size());
  Stop& stop = added ? stops_.emplace_back(Stop{.host = host}) : stops_[known->second];
  stop.host_time += time;
  ++stop.runs;
}

}  // namespace quern
