#pragma once

#include <shared_mutex>

#include "plugins/cuda/cublas/cublas.h"
#include "plugins/cuda/cudnn/cudnn.h"
#include "plugins/sdk/plugin.h"

namespace quern::cuda {

// One GPU, in its primary context, which is not created until something uses it.
class Gpu final : public QuernDevice {
 public:
  // Throws QUERN_UNAVAILABLE with the reason if there is none that the plugin can use.
  static sdk::Devices OpenAll();

  Gpu(int index, const cudaDeviceProp& properties);

  void Select() override;
  void AddCandidates(const Problem& problem, Candidates& candidates) override {
    AddCandidatesUpTo("", problem, candidates);
  }
  // An empty name asks for all.
  void AddCandidatesUpTo(std::string_view name, const Problem& problem,
                         Candidates& candidates) override;

  // Freeing memory waits for the whole GPU, which must not happen while a stream is being captured.
  std::shared_mutex& capture_mutex() { return capture_mutex_; }

 private:
  const int index_;
  std::shared_mutex capture_mutex_;
  Cudnn cudnn_;
  Cublas cublas_;
};

// Memory, streams, events and graphs, for any Gpu.
const QuernDeviceApi& GpuApi();

}  // namespace quern::cuda
