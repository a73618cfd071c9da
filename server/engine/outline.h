#pragma once

#include "graph/scheduling/schedule.h"
#include "server/engine/plan_context.h"

namespace quern {

// What is decided once for all the signatures of a size class: fusion, layouts, copies and devices.
// Immutable.
struct Outline {
  // For one stage. The signature is its sample. With no `tuning`, nothing is measured.
  static absl::StatusOr<std::shared_ptr<const Outline>> Create(
      const PlanContext& context, const Graph& stage, const StageSignature& signature,
      const Tuner::Conditions* tuning = nullptr);

  // Empty unless the signature is of its class, and the schedule is right for it too.
  std::optional<Shapes> ShapesFor(const StageSignature& signature) const;
  // Names the steps that the accelerator has no algorithm for. Empty if there are none.
  std::string ListHostSteps() const;

  ShapeRules rules;
  Schedule schedule;
  // As in the signatures that it serves.
  std::map<size_t, int64_t> growing;
  std::set<size_t> resident;
  // Its work is too little to be worth the crossings to its accelerator.
  bool is_cheaper_on_host = false;
  // These two have an entry for each form. A step that is pinned has a form to itself.
  std::vector<std::vector<size_t>> steps_by_form;
  std::vector<std::optional<Pin>> pins;
  // For each form, the inputs that the heuristic's choice may overwrite.
  std::vector<uint64_t> overwritable_inputs;
  // For each step, its place among those of its form.
  std::vector<size_t> places_in_form;
  // Timing might join other layers, or choose other layouts.
  bool provisional = false;
};

// For a pin that names no step.
absl::Status CannotPin(std::string_view node);

}  // namespace quern
