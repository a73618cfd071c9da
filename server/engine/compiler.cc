#include "server/engine/compiler.h"

#include <algorithm>

#include "absl/container/node_hash_map.h"
#include "graph/passes/passes.h"
#include "graph/scheduling/scheduler.h"

namespace quern {
namespace {

std::string StepPrefix(const Schedule::Step& step) {
  return ErrorPrefix(step.name, step.problem.operations[0].op->name);
}

// Those of the step's constants, which its packed weights will be about as large as.
int64_t WeightBytes(const Schedule::Step& step) {
  int64_t bytes = 0;
  for (const Problem::Operand& tensor : step.problem.tensors) {
    if (tensor.constant) bytes += TensorType{tensor.data_type, tensor.layout.shape()}.bytes();
  }
  return bytes;
}

class Compiler {
 public:
  Compiler(Engine& engine, const Graph& graph, const Compilation& compilation)
      : engine_(engine),
        graph_(graph),
        policy_(compilation.policy),
        weights_(compilation.weights),
        tuning_(compilation.tuning) {}

  absl::StatusOr<Plan> Compile(const Signature& signature) && {
    if (policy_.reproducible) ChooseAsForOneSample(signature);
    ABSL_ASSIGN_OR_RETURN(plan_.schedule, ScheduleFor(signature));
    const std::vector<Schedule::Step>& steps = plan_.schedule.steps;
    ABSL_RETURN_IF_ERROR(CheckPins());

    // The activations come first, and workspaces get what they leave.
    std::vector<StepMemory> needs;
    std::vector<Known*> known;
    for (const Schedule::Step& step : steps) {
      known.push_back(&Lookup(step.problem));
      needs.push_back({0, known.back()->overwritable_inputs});
    }
    activation_bytes_ = PlanMemory(plan_.schedule, needs, policy_.optimize).arena_bytes;
    ABSL_RETURN_IF_ERROR(CheckFits(activation_bytes_));

    const bool first_plan = weights_ == nullptr || weights_->empty();
    int64_t unpacked_bytes = 0;
    for (const Schedule::Step& step : steps) unpacked_bytes += WeightBytes(step);
    for (size_t i = 0; i < steps.size(); ++i) {
      if (tuning_ != nullptr) {
        if (tuning_->observer.cancelled()) return absl::CancelledError("cancelled");
        tuning_->observer.progress(steps[i].name, i, steps.size());
      }
      unpacked_bytes -= WeightBytes(steps[i]);
      ABSL_RETURN_IF_ERROR(AddCall(steps[i], *known[i], first_plan ? unpacked_bytes : 0))
              .SetPrepend()
          << StepPrefix(steps[i]);
      const Candidate& algorithm = plan_.calls.back().algorithm;
      needs[i] = {algorithm.workspace_bytes, algorithm.overwritable_inputs};
    }
    plan_.memory = PlanMemory(plan_.schedule, needs, policy_.optimize);
    ABSL_RETURN_IF_ERROR(CheckFits(plan_.memory.arena_bytes));
    plan_.poisoned = policy_.poison;
    return std::move(plan_);
  }

 private:
  // Networks repeat their layers, so each distinct problem is listed and chosen for once.
  struct Known {
    std::vector<Candidate> candidates;
    // Of the heuristic's choice under no constraints.
    Support support = Support::kNone;
    uint64_t overwritable_inputs = 0;
    bool has_all_plugins = false;
    std::optional<Selector::Selection> selection;
    std::optional<Kernel> kernel;
    std::string kernel_algorithm;
  };
  Known& Lookup(const Problem& problem) {
    const auto [entry, added] = known_.try_emplace(problem.ToString());
    Known& known = entry->second;
    if (!added) return known;
    known.candidates = engine_.device().ListCandidates(problem, Device::Listing::kUpToReference);
    if (const absl::StatusOr<CandidateList> ranking = Rank(known.candidates, {}); ranking.ok()) {
      known.support = ranking->front()->naive() ? Support::kReferenceOnly : Support::kTuned;
      known.overwritable_inputs = ranking->front()->overwritable_inputs;
    }
    return known;
  }

  absl::StatusOr<Schedule> ScheduleFor(const Signature& signature) {
    ABSL_ASSIGN_OR_RETURN(const Graph graph, Specialize(graph_, signature, engine_.operators()));
    const auto support = [&](const Problem& problem) { return Lookup(problem).support; };
    return BuildSchedule(graph, engine_.operators(), support, policy_.optimize);
  }

  Constraints PolicyConstraints() const {
    return {policy_.required_attributes, policy_.forbidden_attributes,
            policy_.workspace_limit_bytes};
  }

  // A sample keeps its bits in any batch if each node runs what it would run for one sample.
  void ChooseAsForOneSample(Signature signature) {
    for (size_t i = 0; i < signature.size(); ++i) {
      const Dims& declared = graph_.values[graph_.inputs[i]].type.shape;
      if (!declared.empty() && declared[0] == kOpen && !signature[i].empty()) signature[i][0] = 1;
    }
    const absl::StatusOr<Schedule> single = ScheduleFor(signature);
    // Then the first axis is no batch.
    if (!single.ok()) return;
    for (const Schedule::Step& step : single->steps) {
      const absl::StatusOr<CandidateList> ranking =
          Rank(Lookup(step.problem).candidates, PolicyConstraints());
      if (ranking.ok()) one_sample_choices_[step.name] = (*ranking)[0]->id;
    }
  }

  absl::Status CheckPins() const {
    const std::vector<Schedule::Step>& steps = plan_.schedule.steps;
    for (const auto& [node, algorithm] : policy_.pins) {
      if (steps.empty() || std::ranges::count(steps, node, &Schedule::Step::name) != 0) continue;
      return InvalidArgument("cannot pin '", node, "': no node of that name starts a kernel; ",
                             "`quern profile` lists those that do");
    }
    return absl::OkStatus();
  }

  absl::Status CheckFits(int64_t arena_bytes) const {
    if (weights_ == nullptr || arena_bytes <= engine_.device().AvailableBytes())
      return absl::OkStatus();
    const std::vector<Schedule::Buffer>& buffers = plan_.schedule.buffers;
    const auto largest = std::ranges::max_element(buffers, {}, [](const Schedule::Buffer& buffer) {
      return buffer.kind == Schedule::Buffer::Kind::kArena ? buffer.bytes : -1;
    });
    return engine_.device().memory().Refusal(
        arena_bytes,
        absl::StrCat("the activations, of which '", largest->name, "' is the largest"));
  }

  // Leaves room for `later_weight_bytes` if it can, so that early layers do not take it all.
  Constraints ConstraintsFor(const Schedule::Step& step, int64_t later_weight_bytes) {
    Constraints constraints = PolicyConstraints();
    // What else is loaded must not change a reproducible choice.
    if (policy_.reproducible || weights_ == nullptr) return constraints;
    const int64_t spare = engine_.device().AvailableBytes() - activation_bytes_ -
                          largest_workspace_bytes_ - later_weight_bytes;
    constraints.available_bytes = std::max<int64_t>(spare, 0);
    if (!weights_->empty()) {
      constraints.is_packed = [&](const Candidate& c) {
        return weights_->Has(plan_.schedule, step, c);
      };
    }
    return constraints;
  }

  // Whether a plugin other than the reference's could be chosen now, or make tuning worthwhile.
  bool OtherPluginsMatter(const Schedule::Step& step, const Known& known,
                          const Constraints& constraints) const {
    const absl::StatusOr<CandidateList> ranking = Rank(known.candidates, constraints);
    if (!ranking.ok() || policy_.pins.contains(step.name) || policy_.reproducible) return true;
    if (policy_.tuning == Policy::Tuning::kHeuristic) return false;
    return tuning_ != nullptr || Contenders(*ranking).size() == 1 ||
           !engine_.selector().cache().Find(step.problem.ToString()).empty();
  }

  absl::StatusOr<Choice> Choose(const Schedule::Step& step, Known& known,
                                const Constraints& constraints) {
    if (!known.has_all_plugins && OtherPluginsMatter(step, known, constraints)) {
      known.selection.reset();
      known.candidates = engine_.device().ListCandidates(step.problem);
      known.has_all_plugins = true;
    }
    if (const auto pin = policy_.pins.find(step.name); pin != policy_.pins.end()) {
      return ChoosePinned(known.candidates, constraints, pin->second);
    }
    if (const auto same = one_sample_choices_.find(step.name); same != one_sample_choices_.end()) {
      ABSL_ASSIGN_OR_RETURN(const Choice choice,
                            ChoosePinned(known.candidates, constraints, same->second),
                            _.SetPrepend() << "cannot be reproducible at this batch size: ");
      return Choice{choice.candidate, "reproducible; the heuristic's choice for one sample"};
    }
    if (known.candidates.empty())
      return Unimplemented("no plugin can run ", step.problem.ToString());
    if (!known.selection || !constraints.Rejection(*known.selection->choice.candidate).empty()) {
      ABSL_ASSIGN_OR_RETURN(known.selection,
                            engine_.selector().Select(step.problem, known.candidates, constraints,
                                                      policy_.tuning, tuning_));
    }
    plan_.provisional |= known.selection->provisional;
    return known.selection->choice;
  }

  absl::Status AddCall(const Schedule::Step& step, Known& known, int64_t later_weight_bytes) {
    Constraints constraints = ConstraintsFor(step, later_weight_bytes);
    ABSL_ASSIGN_OR_RETURN(Choice choice, Choose(step, known, constraints));
    constraints.is_packed = nullptr;
    const Candidate& algorithm = *choice.candidate;
    largest_workspace_bytes_ = std::max(largest_workspace_bytes_, algorithm.workspace_bytes);
    ABSL_RETURN_IF_ERROR(CheckFits(activation_bytes_ + largest_workspace_bytes_));
    Plan::Call& call = plan_.calls.emplace_back(algorithm, std::move(choice.reason), constraints);
    if (weights_ == nullptr) return absl::OkStatus();
    if (known.kernel_algorithm != algorithm.id) {
      ABSL_ASSIGN_OR_RETURN(known.kernel, engine_.device().CreateKernel(step.problem, algorithm));
      known.kernel_algorithm = algorithm.id;
    }
    const Priority priority = tuning_ != nullptr ? tuning_->priority : Priority::kRequest;
    call.kernel = known.kernel;
    ABSL_ASSIGN_OR_RETURN(call.packed,
                          weights_->FindOrPack(engine_.device(), priority, plan_.schedule, step,
                                               algorithm, *call.kernel));
    return absl::OkStatus();
  }

  Engine& engine_;
  const Graph& graph_;
  const Policy& policy_;
  PackedWeights* const weights_;
  const Tuner::Conditions* const tuning_;
  absl::node_hash_map<std::string, Known> known_;
  absl::flat_hash_map<std::string, std::string> one_sample_choices_;
  int64_t activation_bytes_ = 0;
  int64_t largest_workspace_bytes_ = 0;
  Plan plan_;
};

}  // namespace

absl::StatusOr<Plan> Compile(Engine& engine, const Graph& graph, const Signature& signature,
                             const Compilation& compilation) {
  return Compiler(engine, graph, compilation).Compile(signature);
}

}  // namespace quern
