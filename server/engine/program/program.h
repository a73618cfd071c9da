#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/engine/program/interpreter.h"
#include "server/engine/program/optimization.h"

namespace quern {

// One model's optimized graph, with all that it takes to run it. Thread-safe.
//
// If an accelerator that `auto` chose disagrees with the CPU, at load or on any later plan, the
// program moves to the CPU for good. On one that was named, whatever needed that plan fails.
class Program {
 public:
  // Runs no kernels but those that fold constants. The log calls it `name`.
  static absl::StatusOr<std::unique_ptr<Program>> Create(Engine& engine, Graph graph, Policy policy,
                                                         const Observer& observer = {},
                                                         std::string name = "a graph",
                                                         PassObserver after_pass = nullptr);

  // Each input must have the graph's type and the signature's size, and strings are packed. One
  // that is left out is null.
  struct Inputs {
    Signature signature;
    std::vector<const void*> data;
    // By position, the inputs that a sequence keeps, which stand in for `data`. An output that
    // appends to one comes back as a growing tensor.
    std::map<size_t, std::shared_ptr<Output>> states;
  };
  struct WarmUp {
    std::string name;
    Inputs inputs;
    int64_t count = 1;
  };
  // Tunes and warms up the signatures that the policy declares, or else the default one. If neither
  // is static, it packs the weights on a guess. Then it runs the samples, which must succeed. Its
  // choices are on disk when it returns.
  absl::Status Prepare(const Observer& observer, std::span<const WarmUp> samples = {});

  // For the variables that a run updates, by their position in the graph.
  using NextValues = std::vector<std::pair<size_t, Tensor>>;
  struct Result {
    std::vector<Output> outputs;
    NextValues next_values;
    absl::Duration planning, queueing, computing;
    CpuTurn::Usage usage;
  };
  // A run whose answer cannot be delivered fails, and stops at once.
  struct Caller {
    std::function<bool()> has_left;
    int64_t max_output_bytes;
    // From MemoryBudget::ForRequest.
    MemoryBudget& memory;
    Effort expected;
  };
  // There is a value for each of the graph's variables.
  absl::StatusOr<Result> Run(const Inputs& inputs, std::span<const Tensor> variables,
                             const Caller& caller);
  // Of the last Run that succeeded, or null.
  std::shared_ptr<const Itinerary> last_itinerary() const;

  // Reads one signature as ParseSignatures does. Empty text gives the first that is declared.
  absl::StatusOr<Signature> ChooseSignature(std::string_view text) const;
  // Removes its packed weights from the data folder.
  void UnsaveWeights() { active().context_->weights.Unsave(); }

  // All of these are of the device that it is on now.
  struct Placed {
    // What an Interpreter takes for a request that updates nothing.
    Interpreter::Data Arguments(const Inputs& inputs) const;
    absl::StatusOr<Interpreter::Data> MadeUpArguments(const Signature& signature, int value) const;

    const Graph& graph;
    const Routine& routine;
    PlanContext& context;
  };
  Placed placed() const { return active().own(); }
  const Device& device() const { return placed().context.device(); }
  const Graph& graph() const { return placed().graph; }

 private:
  Program(std::shared_ptr<PlanContext> context, Graph graph, std::string name);
  Program& active() const { return *active_; }
  Placed own() const { return {graph_, routine_, *context_}; }
  void WarnOfFailingBranches() const;
  bool IsTooSmallForAccelerator(const Observer& observer) const;
  absl::Status CheckPins() const;
  absl::Status CheckWeightsFit() const;
  absl::Status PrepareOnDevice(const Observer& observer, std::span<const WarmUp> samples);
  absl::Status RehearseSignatures(const Tuner::Conditions& tuning);
  bool ShouldMove(const absl::Status& status) const;
  absl::Status MoveToCpu(const absl::Status& disagreement);
  absl::StatusOr<Result> RunOnDevice(const Inputs& inputs, std::span<const Tensor> variables,
                                     const Caller& caller);

  const std::shared_ptr<PlanContext> context_;
  const Graph graph_;
  const std::string name_;
  const Routine routine_;
  Reservation reservation_;
  std::vector<Signature> declared_;
  mutable absl::Mutex last_mutex_;
  std::shared_ptr<const Itinerary> last_itinerary_ ABSL_GUARDED_BY(last_mutex_);

  // Only if it may move. The CPU starts again from this, since it has passes of its own.
  std::optional<Graph> imported_;
  absl::Mutex move_mutex_;
  std::unique_ptr<Program> on_cpu_ ABSL_GUARDED_BY(move_mutex_);
  // This, or else `on_cpu_`.
  std::atomic<Program*> active_ = this;
};

}  // namespace quern
