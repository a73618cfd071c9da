#pragma once

#include "server/engine/plan.h"

namespace quern {

struct Binding {
  // A runnable plan of the same outline. The new one shares whatever has not changed from it.
  const Plan* like = nullptr;
  // If null, nothing is measured.
  const Tuner::Conditions* tuning = nullptr;
  // For packing.
  Priority priority = Priority::kRequest;
  // Otherwise the plan is only to be looked at: it has no weights, and need not fit in memory.
  bool runnable = true;
  // Every algorithm is chosen anew, for the memory that there is now.
  bool afresh = false;
};

// Gives each form its call and its weights, and each tensor its place in an arena. It fails with
// the figures if the plan would not fit in memory.
absl::StatusOr<Plan> Bind(PlanContext& context, std::shared_ptr<const Outline> outline,
                          Shapes shapes, const StageSignature& signature, const Binding& binding);

}  // namespace quern
