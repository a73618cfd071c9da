#pragma once

#include "server/engine/program/interpreter.h"

namespace quern {

// A run at load, which packs the weights and warms the kernels of all that it reaches. It yields to
// requests.
class Rehearsal final : public Interpreter {
 public:
  struct Script {
    // Users have named its shapes, which are therefore tuned and kept.
    bool is_declared;
    // Then it tries to reach every stage whatever the data says: it takes both sides of a branch,
    // makes one trip of each loop, and lets no search come up empty.
    bool is_made_up;
  };

  Rehearsal(PlanContext& context, const Tuner::Conditions& tuning, Script script)
      : Interpreter(context, tuning.observer.cancelled), tuning_(tuning), script_(script) {}

  // Until a stage has run, a failure cannot be the fault of made-up data.
  bool may_have_been_misled() const { return may_have_been_misled_; }

 private:
  absl::StatusOr<SharedPlan> PlanFor(PlanCache& stage, const StageSignature& signature) override;
  absl::Status Execute(PlanCache& stage, const Plan& plan, std::span<const void* const> inputs,
                       std::span<Output> outputs) override;
  absl::Status Skip(const Routine& body, std::span<const Datum> inputs) override;
  int64_t MaxTrips() const override { return script_.is_made_up ? 1 : INT64_MAX; }

  const Tuner::Conditions& tuning_;
  const Script script_;
  bool may_have_been_misled_ = false;
  // Once data has decided a shape, other requests are unlikely to have the same.
  bool has_data_decided_ = false;
};

// Whether a failure on made-up data must still end a load.
bool EndsLoad(const absl::Status& status);

}  // namespace quern
