#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/engine/tuning/selector.h"

namespace quern {

// A problem with the algorithm chosen for it. Immutable.
struct Call {
  Problem problem;
  Candidate algorithm;
  // Why that algorithm, and under which constraints.
  std::string reason;
  Constraints constraints;
  // Tuning might give a better one.
  bool provisional = false;
  // Memory was too short for the best, which therefore stays open to the rest of its class.
  bool is_second_best = false;
  // Absent from a transfer, and from a plan that is only to be looked at.
  std::optional<Kernel> kernel;
  // What an algorithm packs from the problem alone, such as the positions of a Resize.
  Allocation tables;
};

// An algorithm that a step must run.
struct Pin {
  // "plugin/name", or a name alone.
  std::string algorithm;
  // Reproducible mode chose it, and not the user.
  bool is_for_one_sample = false;
};

// What the policy alone asks of every algorithm.
Constraints ConstraintsOf(const Policy& policy);

// Makes the calls of one model's plans. An algorithm is chosen once for a problem's size class, and
// equal problems share a call for as long as some plan has it. Thread-safe.
class CallCache {
 public:
  struct Request {
    Selector& selector;
    const std::optional<Pin>& pin;
    // It is asked only if there is a choice to make.
    absl::FunctionRef<Constraints(const Problem&)> constraints;
    // If null, nothing is measured.
    const Tuner::Conditions* tuning;
    Priority priority;
    bool needs_kernel;
    // Earlier choices are passed over, as when memory has run short.
    bool afresh;
  };

  // The policy must outlive it.
  explicit CallCache(const Policy& policy) : policy_(policy) {}

  absl::StatusOr<std::shared_ptr<const Call>> Get(Problem problem, const Request& request);

 private:
  // The part of a call that holds for its whole class.
  struct Precedent {
    Candidate algorithm;
    std::string reason;
    Constraints constraints;
    bool provisional;
  };

  // Returns whether the class has an algorithm that suits the call's problem.
  bool FollowPrecedent(const std::string& class_key, const Request& request, Call& call) const;
  absl::Status Choose(const Request& request, Call& call) const;
  std::vector<Candidate> ListWorthwhile(const Problem& problem, const Constraints& constraints,
                                        const Request& request) const;
  void Remember(const std::string& key, const std::shared_ptr<const Call>& call);

  const Policy& policy_;
  mutable absl::Mutex mutex_;
  // By device and Problem::Key, and by device and Problem::ClassKey.
  absl::flat_hash_map<std::string, std::weak_ptr<const Call>> calls_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::shared_ptr<const Precedent>> precedents_
      ABSL_GUARDED_BY(mutex_);
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quern
