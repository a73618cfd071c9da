#pragma once

#include "server/engine/engine.h"
#include "server/engine/packed_weights.h"
#include "server/engine/plan.h"
#include "server/engine/signature.h"
#include "server/engine/tuning/policy.h"

namespace quern {

// Specializes a graph, chooses its algorithms, packs its weights and plans its memory. It tunes
// only if given `tuning`, and otherwise works at the priority of a request.
absl::StatusOr<Plan> Compile(Engine& engine, const Graph& graph, const Signature& signature,
                             const Policy& policy, PackedWeights& weights,
                             const Tuner::Conditions* tuning);

}  // namespace quern
