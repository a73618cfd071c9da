#include "test/emulated_gpu/streams.h"

#include <format>
#include <thread>

#include "test/emulated_gpu/controls.h"
#include "test/emulated_gpu/faults.h"

namespace quern::emulation {

Gpu*& CurrentGpu() {
  thread_local Gpu* gpu = nullptr;
  return gpu;
}

bool& IsCapturing() {
  thread_local bool capturing = false;
  return capturing;
}

cudaError_t Enqueue(cudaStream_t stream, const char* name, std::vector<Task> tasks) {
  Require(stream != nullptr, "used the default stream");
  Require(CurrentGpu() == &stream->gpu, "used a stream without selecting its GPU");
  if (stream->gpu.lost) return cudaErrorIllegalAddress;
  const std::scoped_lock lock(stream->mutex);
  Require(IsCapturing() == stream->captured.has_value(),
          "two threads share a stream during a capture");
  if (stream->captured) {
    std::ranges::move(tasks, std::back_inserter(*stream->captured));
    return cudaSuccess;
  }
  Trace(std::format("{} {} {}", stream->gpu.index, stream->number, name));
  stream->enqueued += tasks.size();
  std::ranges::move(tasks, std::back_inserter(stream->waiting));
  return cudaSuccess;
}

cudaError_t EnqueueKernel(cudaStream_t stream, double seconds, std::function<void()> kernel,
                          const char* name) {
  const auto work = [kernel = std::move(kernel), name](Memory::Access& memory) {
    // Kernels share their thread numbers and shared memory, whichever GPU they are on.
    static std::mutex one_at_a_time;
    const std::scoped_lock lock(one_at_a_time);
    memory.OpenAll();
    RunWithAnyFault(name, memory, kernel);
  };
  return Enqueue(stream, "kernel", {{work, seconds}});
}

cudaError_t Drain(cudaStream_t stream, size_t count) {
  Require(!IsCapturing(), "waited during a capture");
  while (FileExists("hold")) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  Gpu& gpu = stream->gpu;
  if (FileExists(std::format("fault-{}", gpu.index))) gpu.lost = true;
  if (gpu.lost) return cudaErrorIllegalAddress;
  const std::scoped_lock lock(stream->mutex);
  Memory::Access memory(gpu.memory);
  for (; stream->done < count; ++stream->done, stream->waiting.pop_front()) {
    stream->clock += stream->waiting.front().seconds;
    stream->waiting.front().work(memory);
  }
  return cudaSuccess;
}

}  // namespace quern::emulation
