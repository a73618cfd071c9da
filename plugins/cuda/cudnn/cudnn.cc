#include "plugins/cuda/cudnn/cudnn.h"

#include <format>

namespace quern::cuda {

std::string Cudnn::Version() {
  const size_t version = cudnnGetVersion();
  return std::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

cudnnHandle_t Cudnn::Handle::Get(cudaStream_t stream) {
  if (handle_) return handle_.get();
  cudnnHandle_t created = nullptr;
  Check(cudnnCreate(&created), "start");
  decltype(handle_) owned(created, cudnnDestroy);
  if (stream != nullptr) Check(cudnnSetStream(created, stream), "use a stream");
  handle_ = std::move(owned);
  return created;
}

Engine::Found Cudnn::EnginesFor(const Layer& layer, bool include_compiled_late) {
  // Several large models' worth. Kernels keep the engines that they use.
  constexpr size_t kMostLayers = 1024;
  const std::scoped_lock lock(listing_mutex_);
  if (const auto found = engines_.find(layer); found != engines_.end()) return found->second;
  if (engines_.size() == kMostLayers) engines_.clear();
  Engine::Found found = Engine::Find(layer, listing_.Get(), include_compiled_late);
  return engines_[layer] = std::move(found);
}

void Cudnn::MakeReady(Engine& engine) {
  if (!engine.traits().compiled_late) return;
  const std::scoped_lock lock(compiling_mutex_);
  engine.MakeReady(compiling_.Get());
}

cudnnHandle_t Cudnn::HandleFor(cudaStream_t stream) {
  std::unique_lock lock(streams_mutex_);
  Handle& handle = streams_[stream];
  lock.unlock();
  return handle.Get(stream);
}

}  // namespace quern::cuda
