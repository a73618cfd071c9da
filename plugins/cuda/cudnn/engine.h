#pragma once

#include <mutex>
#include <string>

#include "plugins/cuda/cudnn/layer.h"

namespace quern::cuda {

// One of cuDNN's engines for a layer, with its knobs set. Thread-safe.
class Engine {
 public:
  struct Traits {
    // From the engine's number and its knobs, never from its place in a list.
    std::string name;
    bool reduced_precision = false, deterministic = true;
    // It is compiled when first needed, which takes about a second and may fail.
    bool compiled_late = false;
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
  static Found Find(const Layer& layer, cudnnHandle_t handle, bool include_compiled_late);

  Engine(Descriptor configuration, Traits traits)
      : configuration_(std::move(configuration)), traits_(std::move(traits)) {}

  const Traits& traits() const { return traits_; }
  // Throws QUERN_UNIMPLEMENTED if it cannot run after all.
  void MakeReady(cudnnHandle_t handle);
  // Only once it is ready.
  void Run(cudnnHandle_t handle, std::span<const int64_t> ids, std::span<void* const> tensors,
           void* workspace);

 private:
  Descriptor BuildPlan(cudnnHandle_t handle) const;

  const Descriptor configuration_;
  Traits traits_;
  // Two threads must not execute one plan at once, even with a handle each.
  std::mutex mutex_;
  std::optional<Descriptor> plan_;
};

}  // namespace quern::cuda
