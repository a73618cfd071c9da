#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/passes/stages.h"
#include "server/engine/plan_cache.h"

namespace quern {

// An optimized graph, cut into stages that each have their plans. Thread-safe.
//
// If an accelerator that `auto` chose disagrees with the CPU, at load or on any later plan, the
// program moves to the CPU for good. On one that was named, whatever needed that plan fails.
class Program {
 public:
  // Runs no kernels but those that fold constants. The log calls it `name`.
  static absl::StatusOr<std::unique_ptr<Program>> Create(Engine& engine, Graph graph, Policy policy,
                                                         std::string name = "a graph");

  // Tunes, packs and warms up the signatures that the policy declares, or else the default one if
  // it can be planned. Its choices are on disk when it returns.
  absl::Status Prepare(const Observer& observer);

  const Device& device() const { return active().device_; }
  const Graph& graph() const { return active().graph_; }
  int64_t weight_bytes() const { return active().weight_bytes_; }
  size_t stage_count() const { return active().plans_.size(); }

  // Reads one signature as ParseSignatures does. Empty text gives the first that is declared.
  absl::StatusOr<Signature> ChooseSignature(std::string_view text) const;
  // As PlanCache's, for the first stage: the others have no shapes until it has run.
  absl::StatusOr<std::shared_ptr<const Plan>> Preview(const Signature& signature,
                                                      bool runnable) const;

  // For the variables that a run updates, by their position in the graph.
  using NextValues = std::vector<std::pair<size_t, Tensor>>;
  struct Result {
    std::vector<Output> outputs;
    NextValues next_values;
    absl::Duration planning, queueing, computing;
  };
  // A run whose answer cannot be delivered fails, and stops between two kernels.
  struct Caller {
    std::function<bool()> has_left;
    int64_t max_output_bytes;
  };
  // Each input must have the graph's type and the signature's size. There is a value for each of
  // the graph's variables.
  absl::StatusOr<Result> Run(const Signature& signature, std::span<const void* const> inputs,
                             std::span<const Tensor> variables, const Caller& caller);

 private:
  // A tensor on its way between stages.
  struct Slot {
    TensorType type;
    const void* data = nullptr;
    Output owned;
  };

  using PlanSource = absl::FunctionRef<absl::StatusOr<std::shared_ptr<const Plan>>(
      PlanCache&, const PlanCache::Key&)>;

  Program(Engine& engine, Device& device, Graph graph, Policy policy, std::string name);
  Program& active() const { return *active_; }
  absl::Status PrepareOnDevice(const Observer& observer);
  // Runs every stage on made-up inputs, so that a disagreement shows at load even where no plan
  // can be made in advance. It tries the signatures until one gets through.
  absl::Status Rehearse(const std::vector<Signature>& signatures, const Observer& observer);
  bool ShouldMove(const absl::Status& status) const;
  absl::Status MoveToCpu(const absl::Status& disagreement);
  void ReleaseArenas();
  PlanCache::Key FirstKey(Signature signature) const;
  absl::StatusOr<Result> RunStages(const Signature& signature, std::span<const void* const> inputs,
                                   std::span<const Tensor> variables, const Caller& caller,
                                   PlanSource source);
  absl::Status RunStage(size_t index, std::vector<Slot>& slots, const Caller& caller,
                        PlanSource source, Result& result);

  Engine& engine_;
  Device& device_;
  const Graph graph_;
  const Policy policy_;
  const std::string name_;
  int64_t weight_bytes_ = 0;
  Reservation reservation_;
  // Without the stages' graphs, which their plan caches have.
  StagedGraph staged_;
  std::vector<std::shared_ptr<PlanCache>> plans_;
  std::vector<Signature> declared_;

  // Only if it may move. The CPU starts again from this, since it has passes of its own.
  std::optional<Graph> imported_;
  absl::Mutex move_mutex_;
  std::unique_ptr<Program> on_cpu_ ABSL_GUARDED_BY(move_mutex_);
  // This, or else `on_cpu_`.
  std::atomic<Program*> active_ = this;
};

}  // namespace quern
