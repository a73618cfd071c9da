#pragma once

#include "graph/passes/pipeline.h"
#include "server/engine/plan_context.h"

namespace quern {

using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

// Runs the passes that suit the model's device and policy, and moves the large weights that they
// make to the disk. It runs no kernels but those that fold constants.
absl::Status OptimizeGraph(const PlanContext& context, Graph& graph, Priority priority,
                           PassObserver after_pass = nullptr);

// Counts the constants that stay in memory whatever reads them.
absl::StatusOr<Reservation> ReserveConstants(const Graph& graph, MemoryBudget& memory);

}  // namespace quern
