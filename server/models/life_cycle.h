// The states that a model's name goes through. Nothing else changes one.
#pragma once

namespace quern {

enum class ModelState {
  kAbsent,
  // It was on disk when the daemon started, and its turn to load has yet to come.
  kAwaited,
  kServing,
  // It is on disk but cannot be loaded. That counts against the daemon's readiness.
  kFailed,
};

enum class ModelEvent {
  kFoundOnDisk,
  kLoaded,
  // A load of what lies on disk has failed.
  kFailedOnDisk,
  // A load was cancelled, or what a client sent has failed. Neither says anything of the model.
  kAbandoned,
  kUnloaded,
};

constexpr ModelState NextState(ModelState state, ModelEvent event) {
  switch (event) {
    case ModelEvent::kFoundOnDisk:
      return state == ModelState::kAbsent ? ModelState::kAwaited : state;
    case ModelEvent::kLoaded:
      return ModelState::kServing;
    case ModelEvent::kFailedOnDisk:
      return state == ModelState::kServing ? state : ModelState::kFailed;
    case ModelEvent::kAbandoned:
      return state;
    case ModelEvent::kUnloaded:
      return ModelState::kAbsent;
  }
  return state;
}

}  // namespace quern
