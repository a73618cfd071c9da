#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/engine/compiler.h"

namespace quern {

// A graph made ready to run, with a plan for each recent input signature. Thread-safe.
class Program : public std::enable_shared_from_this<Program> {
 public:
  static constexpr size_t kMaxPlans = 32;

  // Optimizes the graph. Then it tunes, packs and warms up the signatures that the policy declares,
  // or else the default one if that is static. Its choices are on disk when it returns.
  static absl::StatusOr<std::shared_ptr<Program>> Create(Engine& engine, Graph graph, Policy policy,
                                                         const Observer& observer = {});

  const Graph& graph() const { return graph_; }
  int64_t weight_bytes() const { return weight_bytes_; }
  // Reads one signature as ParseSignatures does. Empty text gives the first prepared at load.
  absl::StatusOr<Signature> ChooseSignature(std::string_view text) const;

  // Never tunes: a new signature gets cached or heuristic choices, and is tuned later, when the
  // device is idle.
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(const Signature& signature);

  struct Output {
    TensorType type;
    std::string data;
  };
  struct Result {
    std::vector<Output> outputs;
    // Keeps the outputs counted against the memory limit.
    Reservation reservation;
    absl::Duration planning, queueing, computing;
  };
  // Each input must have the graph's type and the signature's size.
  absl::StatusOr<Result> Run(const Signature& signature, std::span<const void* const> inputs);

 private:
  struct CachedPlan {
    std::shared_ptr<const Plan> plan;
    uint64_t last_use = 0;
    bool awaits_tuning = false;
  };

  Program(Engine& engine, Graph graph, Policy policy);
  absl::Status Prepare(const Observer& observer);
  absl::StatusOr<std::shared_ptr<const Plan>> Build(const Signature& signature,
                                                    const Tuner::Conditions* tuning);
  std::optional<Signature> TakeUntunedSignature();
  void TuneWhenIdle(const std::function<bool()>& cancelled);

  Engine& engine_;
  const Graph graph_;
  const Policy policy_;
  int64_t weight_bytes_ = 0;
  Reservation weight_reservation_;
  std::vector<Signature> declared_;
  PackedWeights packed_weights_;

  absl::Mutex mutex_;
  std::map<Signature, CachedPlan> plans_ ABSL_GUARDED_BY(mutex_);
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
  bool tuning_posted_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace quern
