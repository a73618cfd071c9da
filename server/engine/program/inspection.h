// Shows the plans of one request without changing what the model runs.
#pragma once

#include <variant>

#include "server/engine/program/program.h"

namespace quern {

// The request that a plan or a profile is of: made-up data of these shapes, real inputs, or the way
// that an earlier request took.
using Subject = std::variant<Signature, Program::Inputs, std::shared_ptr<const Itinerary>>;

const Signature& SignatureOf(const Subject& subject);

// An interpreter that plans as a request would, but leaves no plan behind in the model.
class Inspector : public Interpreter {
 public:
  // Plans that it has made, for it to use again when it runs the request once more.
  using Previews = std::map<std::pair<std::shared_ptr<PlanCache>, StageSignature>, SharedPlan>;

  Inspector(PlanContext& context, const Observer& observer, Previews& previews)
      : Interpreter(context, observer.cancelled), previews_(previews) {}

  absl::StatusOr<SharedPlan> PlanFor(PlanCache& stage, const StageSignature& signature) override;

 private:
  Previews& previews_;
};

struct StagePlans {
  // As the request reaches them, each for the signature of its first run.
  std::vector<std::pair<std::shared_ptr<PlanCache>, SharedPlan>> reached;
  // The stages that made-up data cannot decide the shapes of.
  size_t unreached = 0;
};

// It runs the model only for real inputs. With shapes alone it gives at most the first stage.
absl::StatusOr<StagePlans> InspectPlans(const Program::Placed& program, const Subject& subject,
                                        const Observer& observer);

size_t CountStages(const Routine& routine);

}  // namespace quern
