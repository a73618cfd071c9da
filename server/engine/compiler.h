#pragma once

#include "server/engine/engine.h"
#include "server/engine/packed_weights.h"
#include "server/engine/plan.h"
#include "server/engine/signature.h"
#include "server/engine/tuning/policy.h"

namespace quern {

struct Compilation {
  const Policy& policy;
  // If null, the plan is only to be looked at: it has no kernels, and need not fit in memory.
  PackedWeights* weights;
  // If null, nothing is measured, and the work has the priority of a request.
  const Tuner::Conditions* tuning = nullptr;
};

// Specializes one stage, chooses its algorithms, packs its weights and plans its memory.
absl::StatusOr<Plan> Compile(Engine& engine, const Graph& graph, const Signature& signature,
                             const Compilation& compilation);

// Names the steps of an accelerator's schedule that run on the CPU. Empty if there are none.
std::string ListFallbacks(const Schedule& schedule);

}  // namespace quern
