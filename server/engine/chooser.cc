#include "server/engine/chooser.h"

namespace quern {
namespace {

// Equal only for equal problems, like ToString, but far quicker to make.
std::string Identity(const Problem& problem) {
  std::string bytes;
  bytes.reserve(1024);
  const auto add = [&](auto... values) {
    (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  const auto add_list = [&](const auto& list) {
    add(list.size());
    bytes.append(reinterpret_cast<const char*>(list.data()), std::span(list).size_bytes());
  };
  add(problem.input_count, problem.operations.size());
  for (const Problem::Operation& operation : problem.operations) {
    add_list(operation.op->name);
    add_list(operation.inputs);
    // An operator's nodes all have the same attributes.
    for (const auto& [name, value] : operation.attributes) std::visit(add_list, value);
  }
  for (const auto& [type, layout, constant, alignment] : problem.tensors) {
    add(type.storage(), type.scale(), type.zero_point(), constant, alignment);
    add_list(layout.shape());
    add_list(layout.strides());
  }
  return bytes;
}

}  // namespace

Constraints Chooser::PolicyConstraints() const {
  return {policy_.required_attributes, policy_.forbidden, policy_.workspace_limit_bytes};
}

Chooser::Known& Chooser::Lookup(const Problem& problem) {
  const auto [entry, added] = known_.try_emplace(Identity(problem));
  Known& known = entry->second;
  if (!added) return known;
  known.candidates = device().ListCandidates(problem, Device::Listing::kUpToReference);
  if (const absl::StatusOr<CandidateList> ranking = Rank(known.candidates, {}); ranking.ok()) {
    known.support = ranking->front()->naive() ? Support::kReferenceOnly : Support::kTuned;
    known.overwritable_inputs = ranking->front()->overwritable_inputs;
  }
  return known;
}

bool Chooser::CanRun(const Problem& problem) {
  return Rank(Lookup(problem).candidates, PolicyConstraints()).ok();
}

void Chooser::ChooseAsFor(const Schedule::Step& one_sample_step) {
  const absl::StatusOr<CandidateList> ranking =
      Rank(Lookup(one_sample_step.problem).candidates, PolicyConstraints());
  if (ranking.ok()) one_sample_choices_[one_sample_step.name] = (*ranking)[0]->id;
}

// Whether a plugin other than the reference's could be chosen now, or make tuning worthwhile.
bool Chooser::OtherPluginsMatter(const Schedule::Step& step, const Known& known,
                                 const Constraints& constraints) const {
  if (device().backends().size() == 1) return false;
  const absl::StatusOr<CandidateList> ranking = Rank(known.candidates, constraints);
  if (!ranking.ok() || policy_.pins.contains(step.name) || policy_.reproducible) return true;
  if (policy_.tuning == Policy::Tuning::kHeuristic) return false;
  return tuning_ != nullptr || Contenders(*ranking).size() == 1 ||
         !selector_.cache().Find(step.problem.ToString()).empty();
}

absl::StatusOr<Selector::Selection> Chooser::Choose(const Schedule::Step& step,
                                                    const Constraints& constraints) {
  Known& known = Lookup(step.problem);
  if (!known.has_all_plugins && OtherPluginsMatter(step, known, constraints)) {
    known.selection.reset();
    known.candidates = device().ListCandidates(step.problem);
    known.has_all_plugins = true;
  }
  if (const auto pin = policy_.pins.find(step.name); pin != policy_.pins.end()) {
    ABSL_ASSIGN_OR_RETURN(Choice choice, ChoosePinned(known.candidates, constraints, pin->second));
    return Selector::Selection{std::move(choice)};
  }
  if (const auto same = one_sample_choices_.find(step.name); same != one_sample_choices_.end()) {
    ABSL_ASSIGN_OR_RETURN(const Choice choice,
                          ChoosePinned(known.candidates, constraints, same->second),
                          _.SetPrepend() << "cannot be reproducible at this batch size: ");
    return Selector::Selection{
        {choice.candidate, "reproducible; the heuristic's choice for one sample"}};
  }
  if (known.candidates.empty()) return Unimplemented("no plugin can run ", step.problem.ToString());
  if (!known.selection || !constraints.Rejection(*known.selection->choice.candidate).empty()) {
    ABSL_ASSIGN_OR_RETURN(known.selection, selector_.Select(step.problem, known.candidates,
                                                            constraints, policy_.tuning, tuning_));
  }
  return *known.selection;
}

absl::StatusOr<Kernel> Chooser::KernelFor(const Problem& problem, const Candidate& algorithm) {
  Known& known = Lookup(problem);
  if (known.kernel_algorithm != algorithm.id) {
    ABSL_ASSIGN_OR_RETURN(known.kernel, device().CreateKernel(problem, algorithm));
    known.kernel_algorithm = algorithm.id;
  }
  return *known.kernel;
}

}  // namespace quern
