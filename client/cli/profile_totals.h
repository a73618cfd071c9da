// Sums over a profile that its several presentations share.
#pragma once

#include <algorithm>
#include <functional>
#include <set>
#include <string>

#include "absl/strings/str_format.h"
#include "proto/service.pb.h"

namespace quern::cli {

inline std::string FormatShare(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

// Of the time, in the nodes for which `counts` is true.
template <typename Predicate>
double ShareOf(const v1::Profile& profile, Predicate counts) {
  double share = 0;
  for (const v1::NodeProfile& node : profile.nodes())
    share += std::invoke(counts, node) ? node.share() : 0;
  return share;
}

// Of the first request with these shapes, which is the only one that plans.
inline double PlanningShare(const v1::Profile& profile) {
  const double planning = profile.planning_seconds();
  return planning > 0 ? planning / (planning + profile.seconds()) : 0;
}

inline size_t StageCount(const v1::Profile& profile) {
  std::set<uint32_t> stages;
  for (const v1::NodeProfile& node : profile.nodes()) stages.insert(node.stage());
  return stages.size();
}

// Otherwise the nodes' stages and runs say nothing.
inline bool HasStagesOrLoops(const v1::Profile& profile) {
  return std::ranges::any_of(profile.nodes(), [](const v1::NodeProfile& node) {
    return node.stage() > 0 || node.runs() > 1;
  });
}

// A fused node goes by its first operator that is not an element-wise mode such as RELU.
inline std::string MainOperator(const v1::NodeProfile& node) {
  for (const std::string& name : node.operators()) {
    if (std::ranges::any_of(name, [](char c) { return c >= 'a' && c <= 'z'; })) return name;
  }
  return node.operators().empty() ? node.algorithm() : node.operators(0);
}

}  // namespace quern::cli
