// Streams that do nothing until the host waits, and then only as much as it waits for.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "test/emulated_gpu/memory.h"

namespace quern::emulation {

struct Gpu {
  int index = 0;
  Memory memory;
  std::atomic<bool> lost = false;
  std::atomic<int> streams_created = 0;
};

using Work = std::function<void(Memory::Access&)>;

struct Task {
  Work work;
  // Made up, so that the tuner has something to compare.
  double seconds;
};

// The calling thread's.
Gpu*& CurrentGpu();
bool& IsCapturing();

cudaError_t Enqueue(cudaStream_t stream, const char* name, std::vector<Task> tasks);
// For what may touch any of the GPU's memory. Faults are planted by `name`.
cudaError_t EnqueueKernel(cudaStream_t stream, double seconds, std::function<void()> kernel,
                          const char* name = "library");
// Runs the stream's tasks until it has done this many.
cudaError_t Drain(cudaStream_t stream, size_t count);

}  // namespace quern::emulation

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUstream_st {
  quern::emulation::Gpu& gpu;
  const int number;
  std::mutex mutex;
  std::deque<quern::emulation::Task> waiting;
  size_t enqueued = 0, done = 0;
  double clock = 0;
  std::optional<std::vector<quern::emulation::Task>> captured;
};
// NOLINTEND(readability-identifier-naming)
