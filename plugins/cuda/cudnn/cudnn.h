#pragma once

#include <map>

#include "plugins/cuda/algorithms.h"
#include "plugins/cuda/cudnn/engine.h"

namespace quern::cuda {

// One GPU's cuDNN handles, which are made when first needed. That GPU must be selected.
// Thread-safe.
class Cudnn {
 public:
  // "cuDNN 9.19.0".
  static std::string Version();

  // Remembered, since the host lists each problem more than once.
  Engine::Found EnginesFor(const Layer& layer, bool include_compiled_late);
  void MakeReady(Engine& engine);
  // For the one thread that has the stream.
  cudnnHandle_t HandleFor(cudaStream_t stream);

 private:
  class Handle {
   public:
    cudnnHandle_t Get(cudaStream_t stream = nullptr);

   private:
    std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_{nullptr, cudnnDestroy};
  };

  // Each guards a handle or some, so that a slow compilation holds up neither planning nor runs.
  std::mutex listing_mutex_, compiling_mutex_, streams_mutex_;
  Handle listing_, compiling_;
  std::map<cudaStream_t, Handle> streams_;
  std::map<Layer, Engine::Found> engines_;
};

void CudnnConvolution(Cudnn& cudnn, const Problem& problem, Candidates& candidates);

}  // namespace quern::cuda
