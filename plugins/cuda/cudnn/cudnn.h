#pragma once

#include <map>

#include "plugins/cuda/common/candidate.h"
#include "plugins/cuda/cudnn/engine.h"

namespace quern::cuda {

// One GPU's cuDNN handles, which are made when first needed. That GPU must be selected.
// Thread-safe.
class Cudnn {
 public:
  // How the engines of one task are offered.
  struct Offer {
    Task task;
    // Of their names, such as "cudnn:fused_".
    std::string prefix;
    bool include_compiled_late = false;
    // For an engine of that precision, before its workspace counts.
    std::function<double(const Engine::Traits&)> estimate;
    // The engine's own workspace follows this much.
    int64_t workspace_bytes = 0;
    // Runs the engine on the tensors with these ids.
    using Execute =
        std::function<void(std::span<const int64_t> ids, std::span<void* const> tensors)>;
    std::function<void(const Call&, const Execute&)> run;
    Launches pack;
  };

  // "cuDNN 9.19.0".
  static std::string Version();

  // Unless `wanted` is empty, it may leave out all but the candidate of that name.
  void AddCandidates(const Offer& offer, std::string_view wanted, Candidates& candidates);

 private:
  using Handle = std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)>;
  struct Listing {
    std::mutex mutex;
    std::optional<Engine::Found> found;
  };

  // Each caller gets a handle of its own, so that no listing or compilation holds up another.
  void WithTarget(const std::function<void(const Target&)>& body);
  // Remembered, since the host lists each problem more than once.
  Engine::Found EnginesFor(const Offer& offer, std::string_view engine_name);
  // For the one thread that has the stream.
  cudnnHandle_t HandleFor(cudaStream_t stream);

  std::mutex mutex_;
  std::vector<Handle> idle_;
  std::map<cudaStream_t, Handle> streams_;
  // When the newer is full it becomes the older, so what is in use stays.
  std::map<Task, std::shared_ptr<Listing>> newer_, older_;
};

// The first takes convolutions of floats, and of int8 with no zero points. The second takes a
// MatMul with a constant right matrix.
void CudnnConvolution(Cudnn& cudnn, std::string_view wanted, const Problem& problem,
                      Candidates& candidates);
void CudnnMatMul(Cudnn& cudnn, std::string_view wanted, const Problem& problem,
                 Candidates& candidates);
void CudnnAttention(Cudnn& cudnn, std::string_view wanted, const Problem& problem,
                    Candidates& candidates);

}  // namespace quern::cuda
