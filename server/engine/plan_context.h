#pragma once

#include "server/engine/call_cache.h"
#include "server/engine/engine.h"

namespace quern {

// What all the stages of one model share as they are planned. Thread-safe.
struct PlanContext {
  PlanContext(Engine& engine, Accelerator* accelerator, Policy policy,
              WeightLease::Scope scope = WeightLease::Scope::kShared)
      : engine(engine),
        accelerator(accelerator),
        policy(std::move(policy)),
        weights(engine.weights(), scope) {}

  Device& device(Side side) const {
    return side == Side::kHost ? static_cast<Device&>(engine.cpu()) : *accelerator;
  }
  // The one that the model is meant for.
  Device& device() const { return device(accelerator ? Side::kAccelerator : Side::kHost); }

  // Gives back what is kept only to be quick, for when memory has run short.
  void MakeRoom() {
    weights.DropUnused();
    device().ReleaseArenas();
    if (accelerator != nullptr) engine.cpu().ReleaseArenas();
  }

  Engine& engine;
  // Null if the model is for the CPU.
  Accelerator* const accelerator;
  const Policy policy;
  WeightLease weights;
  CallCache calls{policy};
  // Of the whole model.
  std::atomic<int64_t> weight_bytes = 0;
};

}  // namespace quern
