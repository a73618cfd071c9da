#pragma once

#include <mutex>
#include <string>
#include <variant>

#include "plugins/cuda/cudnn/attention_graph.h"
#include "plugins/cuda/cudnn/layer.h"
#include "plugins/cuda/cudnn/target.h"

namespace quern::cuda {

using Task = std::variant<Layer, AttentionGraph>;

// One of cuDNN's engines for a task, with its knobs set. Thread-safe.
class Engine {
 public:
  struct Traits {
    // From the engine's number and its knobs, never from its place in a list.
    std::string name;
    bool uses_tensor_cores = false, reduced_precision = false, deterministic = true;
    // It is compiled when first needed, which takes about a second and may fail.
    bool compiled_late = false;
    // It has a ReLU, and does not promise that NaN gets through.
    bool may_lose_nan = false;
    // cuDNN's heuristic did not suggest it.
    bool last_resort = false;
    int64_t workspace_bytes = 0;
  };

  struct Found {
    // The best few of each precision, in the heuristic's order. All but those that are compiled
    // late are ready to run.
    std::vector<std::shared_ptr<Engine>> engines;
    // The first thing that cuDNN refused on the way.
    std::string refusal;
  };
  static Found Find(const Task& task, const Target& target, bool include_compiled_late);
  // That engine alone, if it takes the task. It asks no heuristic, and so is far quicker.
  static Found Named(const Task& task, const Target& target, std::string_view name);

  Engine(Descriptor configuration, Traits traits)
      : configuration_(std::move(configuration)), traits_(std::move(traits)) {}

  const Traits& traits() const { return traits_; }
  // Throws QUERN_UNIMPLEMENTED if it cannot run after all.
  void MakeReady(const Target& target);
  // Only once it is ready.
  void Run(cudnnHandle_t handle, std::span<const int64_t> ids, std::span<void* const> tensors,
           void* workspace);

 private:
  Descriptor BuildPlan(const Target& target) const;
  // Learns what workspace it needs, which for a precompiled one takes its plan.
  void Measure(const Target& target);

  const Descriptor configuration_;
  Traits traits_;
  // Two threads must not execute one plan at once, even with a handle each.
  std::mutex mutex_;
  std::optional<Descriptor> plan_;
};

}  // namespace quern::cuda
