#pragma once

#include <atomic>
#include <span>

#include "absl/time/time.h"
#include "server/engine/device/device.h"
#include "server/engine/tuning/selection.h"

namespace quern {

// Checks candidates' answers and then times them. Thread-safe.
class Tuner {
 public:
  struct Conditions {
    Priority priority = Priority::kBackground;
    // Of the whole model. If they overflow the caches, they are timed cold.
    int64_t weight_bytes = 0;
    // No run starts after this, and the samples taken so far decide.
    absl::Time deadline = absl::InfiniteFuture();
    Observer observer;
  };

  // Kernels that run one after another, and are timed as one.
  struct Relay {
    struct Leg {
      const Problem* problem;
      Candidate algorithm;
    };

    std::string name;
    std::vector<Leg> legs;
  };

  explicit Tuner(Device& device);

  // Gives a trial for each contender, in order. `candidates` are all of the problem's, among which
  // it finds the reference. Fails only if cancelled, or if the device is lost.
  absl::StatusOr<Trials> Measure(const Problem& problem, std::span<const Candidate> candidates,
                                 const CandidateList& contenders, const Conditions& conditions);

  // Gives a trial for each relay under its name, or none if cancelled. No answer is checked.
  Trials Race(std::span<const Relay> relays, const Conditions& conditions);

  // Kernel runs so far, to check or to time.
  uint64_t trial_runs() const { return trial_runs_; }

 private:
  class Session;

  bool HasColdWeights(const Conditions& conditions) const;
  absl::StatusOr<Trials> TimeRelays(std::span<const Relay> relays, const Conditions& conditions);
  Trials RunTrials(const Problem& problem, const Candidate& oracle, const CandidateList& contenders,
                   const Conditions& conditions);

  Device& device_;
  const int64_t cache_bytes_;
  std::atomic<uint64_t> trial_runs_ = 0;
};

bool IsTooSmallToTime(const Problem& problem);

// A trial for each contender that says why it was not timed.
Trials Untimed(const CandidateList& contenders, std::string_view why);

}  // namespace quern
