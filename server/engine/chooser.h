#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "graph/scheduling/fusion.h"
#include "server/engine/plan.h"
#include "server/engine/tuning/selector.h"

namespace quern {

// Chooses the algorithms of one plan's steps on one device.
class Chooser {
 public:
  // Measures only if given `tuning`. All three must outlive it.
  Chooser(Selector& selector, const Policy& policy, const Tuner::Conditions* tuning)
      : selector_(selector), policy_(policy), tuning_(tuning) {}

  Device& device() const { return selector_.device(); }
  Constraints PolicyConstraints() const;

  // Both by the heuristic's choice under no constraints.
  Support SupportFor(const Problem& problem) { return Lookup(problem).support; }
  uint64_t OverwritableInputs(const Problem& problem) {
    return Lookup(problem).overwritable_inputs;
  }
  // Whether the policy allows any candidate.
  bool CanRun(const Problem& problem);

  // Binds the step of that name to what the heuristic chooses for this one.
  void ChooseAsFor(const Schedule::Step& one_sample_step);
  // The choice is valid until the next call.
  absl::StatusOr<Selector::Selection> Choose(const Schedule::Step& step,
                                             const Constraints& constraints);
  absl::StatusOr<Kernel> KernelFor(const Problem& problem, const Candidate& algorithm);

 private:
  // Networks repeat their layers, so each distinct problem is listed and chosen for once.
  struct Known {
    std::vector<Candidate> candidates;
    Support support = Support::kNone;
    uint64_t overwritable_inputs = 0;
    bool has_all_plugins = false;
    std::optional<Selector::Selection> selection;
    std::optional<Kernel> kernel;
    std::string kernel_algorithm;
  };

  Known& Lookup(const Problem& problem);
  bool OtherPluginsMatter(const Schedule::Step& step, const Known& known,
                          const Constraints& constraints) const;

  Selector& selector_;
  const Policy& policy_;
  const Tuner::Conditions* const tuning_;
  absl::node_hash_map<std::string, Known> known_;
  absl::flat_hash_map<std::string, std::string> one_sample_choices_;
};

}  // namespace quern
