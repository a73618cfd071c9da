#include "server/engine/program/optimization.h"

#include "server/engine/binder.h"
#include "server/engine/weights/digest.h"
#include "server/engine/weights/weight_file.h"

namespace quern {
namespace {

absl::StatusOr<std::vector<Tensor>> EvaluateConstants(Engine& engine, const Graph& graph,
                                                      Priority priority) {
  // The same bits at every load, whatever has been timed.
  PlanContext context(
      engine, nullptr,
      {.tuning = Policy::Tuning::kHeuristic, .required_attributes = QUERN_ALGORITHM_REPRODUCIBLE},
      WeightLease::Scope::kPrivate);
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Outline> outline,
                        Outline::Create(context, graph, {}));
  ABSL_ASSIGN_OR_RETURN(const Plan plan,
                        Bind(context, outline, Shapes(outline->rules), {}, {.priority = priority}));
  ABSL_ASSIGN_OR_RETURN(std::vector<Output> outputs, plan.AllocateOutputs(engine.cpu().memory()));
  ABSL_RETURN_IF_ERROR(plan.Run({}, outputs, {.priority = priority}));
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (Output& output : outputs)
    tensors.push_back(*Tensor::FromBytes(output.type, std::move(output.data)));
  return tensors;
}

}  // namespace

absl::Status OptimizeGraph(const PlanContext& context, Graph& graph, Priority priority,
                           PassObserver after_pass) {
  Engine& engine = context.engine;
  const Policy& policy = context.policy;
  Pipeline pipeline{.optimize = policy.optimize, .after_pass = std::move(after_pass)};
  if (context.accelerator == nullptr) {
    pipeline.floats = Pipeline::Floats::kFloat32;
  } else if (policy.precision == Policy::Precision::kFloat16) {
    pipeline.floats = Pipeline::Floats::kFloat16;
  }
  ABSL_ASSIGN_OR_RETURN(pipeline.disabled, ParsePassNames(policy.disabled_passes),
                        _.SetPrepend() << "option 'disable_passes': ");
  WeightFile file(engine.data_folder(), engine.cpu().memory());
  // Passes use one core, so another can work out the digests that the weight store will ask for.
  std::optional<JobQueue> digester;
  const auto keep = [&](Tensor tensor) {
    const bool was_on_disk = tensor.storage().is_on_disk();
    Tensor kept = file.Keep(std::move(tensor));
    if (was_on_disk || !kept.storage().is_on_disk()) return kept;
    if (!digester) digester.emplace();
    digester->Post(absl::InfinitePast(), [&, kept](const std::stop_token&) {
      ContentDigest(kept, engine.cpu(), priority);
    });
    return kept;
  };
  return pipeline.Run(
      graph,
      {.operators = engine.operators(),
       .evaluate = [&](const Graph& part) { return EvaluateConstants(engine, part, priority); },
       .has_kernel =
           [&](const Problem& problem) {
             return std::ranges::any_of(
                 context.device().ListCandidates(problem, Device::Listing::kForHeuristic),
                 &Candidate::usable);
           },
       .keeps_pin =
           [&](const std::string& node, const Problem& problem) {
             const auto pin = policy.pins.find(node);
             return pin == policy.pins.end() ||
                    ChoosePinned(context.device().ListCandidates(problem), {}, pin->second).ok();
           },
       .keep = keep});
}

absl::StatusOr<Reservation> ReserveConstants(const Graph& graph, MemoryBudget& memory) {
  int64_t bytes = 0;
  for (const Tensor& constant : ListConstants(graph)) {
    if (!constant.storage().is_on_disk()) bytes += constant.type().bytes();
  }
  // A variable has its initial value and its current one.
  for (const Variable& variable : graph.variables) bytes += 2 * variable.initial.type().bytes();
  return memory.Reserve(bytes, "the weights and state");
}

}  // namespace quern
