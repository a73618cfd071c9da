#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/passes/stages.h"
#include "server/engine/plan_cache.h"
#include "server/engine/variable_store.h"

namespace quern {

// An optimized graph, cut into stages that each have their plans. Thread-safe.
class Program {
 public:
  // Runs no kernels but those that fold constants.
  static absl::StatusOr<std::unique_ptr<Program>> Create(Engine& engine, Graph graph,
                                                         Policy policy);

  // Tunes, packs and warms up the signatures that the policy declares, or else the default one if
  // it can be planned. Its choices are on disk when it returns.
  absl::Status Prepare(const Observer& observer);

  const Device& device() const { return device_; }
  const Graph& graph() const { return graph_; }
  int64_t weight_bytes() const { return weight_bytes_; }
  size_t stage_count() const { return plans_.size(); }
  // One for each of the graph's variables.
  const std::vector<VariableStore::Identity>& variables() const { return variables_; }
  const Tensor& CurrentValue(size_t variable, const VariableStore& store) const
      ABSL_SHARED_LOCKS_REQUIRED(store.mutex) {
    const auto stored = store.values.find(variables_[variable]);
    return stored == store.values.end() ? graph_.variables[variable].initial : stored->second;
  }

  // Reads one signature as ParseSignatures does. Empty text gives the first that is declared.
  absl::StatusOr<Signature> ChooseSignature(std::string_view text) const;
  // As PlanCache's, for the first stage: the others have no shapes until it has run.
  absl::StatusOr<std::shared_ptr<const Plan>> Preview(const Signature& signature,
                                                      bool runnable) const;

  struct Result {
    std::vector<Output> outputs;
    absl::Duration planning, queueing, computing;
  };
  // A run whose answer cannot be delivered fails, and stops between two kernels.
  struct Caller {
    std::function<bool()> has_left;
    int64_t max_output_bytes;
  };
  // Each input must have the graph's type and the signature's size. Variables change only if the
  // whole run succeeds.
  absl::StatusOr<Result> Run(const Signature& signature, std::span<const void* const> inputs,
                             VariableStore& store, const Caller& caller);

 private:
  // A tensor on its way between stages.
  struct Slot {
    TensorType type;
    const void* data = nullptr;
    Output owned;
  };

  Program(Engine& engine, Device& device, Graph graph, Policy policy);
  void ReleaseArenas();
  PlanCache::Key FirstKey(Signature signature) const;
  absl::Status RunStage(size_t index, std::vector<Slot>& slots, const Caller& caller,
                        Result& result);

  Engine& engine_;
  Device& device_;
  const Graph graph_;
  const Policy policy_;
  int64_t weight_bytes_ = 0;
  Reservation reservation_;
  // Without the stages' graphs, which their plan caches have.
  StagedGraph staged_;
  std::vector<std::shared_ptr<PlanCache>> plans_;
  std::vector<VariableStore::Identity> variables_;
  std::vector<Signature> declared_;
};

}  // namespace quern
